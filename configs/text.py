"""Reads the text and YAML files that people write, within limits."""

import io
import json
from pathlib import Path
from typing import Any

import yaml

from .errors import UserError

MAX_BYTES = 1 << 20
MAX_DEPTH = 50
MAX_VALUES = 100_000


def read_text(path: Path, max_bytes: int = MAX_BYTES, errors: str = "strict") -> str:
    """With or without a byte-order mark, and with any line ends."""
    try:
        if path.exists() and not path.is_file():
            raise UserError(f"{path}: is not a plain file; replace it with one")
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
        if len(content) > max_bytes:
            raise UserError(f"{path}: is over the limit of {max_bytes >> 20} MB; move its data to a file of its own")
        return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content), errors).read()
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from error
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {error.strerror}") from error


def parse_yaml(text: str, where: str, repeats: bool = False) -> Any:
    """A key that is given twice is refused, unless `repeats` lets the last one win, as other readers do."""
    try:
        loader = _Loader(text)
        if (root := loader.get_single_node()) is None:
            return None
        _measure(root, where, repeats)
        return _unshare(loader.construct_document(root))
    except yaml.MarkedYAMLError as error:
        line = f" line {error.problem_mark.line + 1}:" if error.problem_mark else ""
        raise UserError(f"{where}:{line} not valid YAML: {error.problem}") from None  # it quotes the line
    except yaml.YAMLError as error:
        raise UserError(f"{where}: not readable as text; save it as UTF-8") from error
    except RecursionError as error:
        raise UserError(f"{where}: nested too deeply; the limit is {MAX_DEPTH} levels") from error
    except (ValueError, LookupError, AttributeError) as error:  # a tag that its value does not fit
        raise UserError(f"{where}: not valid YAML: {error}; put that value in quotes") from error


class _Loader(yaml.SafeLoader):
    """Stops at the limit of depth, because the scanner's time grows with the square of it."""

    def fetch_flow_collection_start(self, token: Any) -> None:
        if self.flow_level > MAX_DEPTH:
            raise RecursionError
        super().fetch_flow_collection_start(token)


def _measure(root: yaml.Node, where: str, repeats: bool) -> None:
    """Counts what aliases and merges expand to, before anything is built from them."""
    ahead, count = [(root, 0)], 0
    while ahead:
        node, depth = ahead.pop()
        if depth > MAX_DEPTH:
            raise RecursionError
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            children = [child for pair in node.value for child in pair]
            seen = set()
            for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode) and not repeats):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f'"{key.value}" is given twice', problem_mark=key.start_mark)
                seen.add(key.value)
        if (count := count + len(children)) > MAX_VALUES:
            raise UserError(f"{where}: its lists and aliases expand past {MAX_VALUES:,} values; shorten them")
        ahead += [(child, depth + 1) for child in children]


def _unshare(value: Any) -> Any:
    """Copies what aliases share, so that an override changes one place only."""
    if isinstance(value, dict):
        return {key: _unshare(item) for key, item in value.items()}
    return [_unshare(item) for item in value] if isinstance(value, list) else value
