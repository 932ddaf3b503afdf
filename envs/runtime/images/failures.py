"""Remembers in the store which images could not be made, so that the same build is not tried over and over."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from ....configs.errors import UserError
from ....configs.sandbox import SandboxConfig
from ...digests import digest
from ...storage import read_record, write_record
from .source import ImageError, Source
from .store import store_folder

RETRY = "`termrise tasks prepare --retry` builds it again"
PASSING_FAULTS = (
    "temporary failure (in name resolution|resolving)|could not resolve( host| proxy| ')|name or service not known"
    "|network is unreachable|no route to host|connection (refused|reset|timed out|failed|broken)|read timed out"
    "|unable to connect to|EAI_AGAIN|ETIMEDOUT|ECONNRESET|certificate.verif(y|ication).failed|hash sum mismatch"
    "|too many requests|bad gateway|service unavailable|gateway time-?out|returned error: (429|5[0-9][0-9])"
    "|no space left|enough free space|quota exceeded|too many open files|cannot allocate memory|(code|status):? 137"
)
"""Signs in a build's output that the network or the host failed, and not the task."""
TIMEOUT_KEPT_S = 3600.0
_KEPT_S = 7 * 24 * 3600.0  # a passing fault may show none of the signs


def kept_s(log: str) -> float:
    """How long the failure of the build step with this output is believed."""
    return 0.0 if re.search(PASSING_FAULTS, log, re.IGNORECASE) else _KEPT_S


class Failures:
    def __init__(self, config: SandboxConfig) -> None:
        self._folder, self._config = store_folder(config) / "failures", config

    def reason(self, source: Source) -> str:
        """Why the last try failed, or nothing."""
        for tried in filter(None, (source, source.shared) if self._folder.is_dir() else ()):
            with suppress(UserError):
                return str(read_record(self._path(tried))["reason"])
        return ""

    def forget(self, source: Source) -> None:
        """Also the failures of all that it is built on."""
        for whole in filter(None, (source, source.shared)):
            below = (replace(whole, installs=None, steps=whole.steps[:count]) for count in range(len(whole.steps) + 1))
            for part in (whole, *below):
                self._remove(part)

    @contextmanager
    def remembering(self, source: Source, timeout_s: float) -> Iterator[None]:
        """Raises the failure that still holds, if one does. Otherwise it keeps how the block ends."""
        terms = digest(sorted(self._config.images.items()), self._config.network.build, timeout_s)
        with suppress(UserError):
            record = read_record(self._path(source))
            if record["terms"] == terms and (left_s := record["until"] - time.time()) > 0:
                raise ImageError(f"{record['reason']} (remembered; {RETRY})", left_s)
        try:
            yield
        except ImageError as error:
            reason = str(error).replace(f" (remembered; {RETRY})", "")
            with suppress(OSError):  # a store may be read-only
                write_record(
                    self._path(source), {"reason": reason, "terms": terms, "until": time.time() + error.kept_s}
                )
            raise
        self._remove(source)

    def _remove(self, source: Source) -> None:
        with suppress(OSError):
            self._path(source).unlink()

    def _path(self, source: Source) -> Path:
        return self._folder / f"{source.key}.json"
