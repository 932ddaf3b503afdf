"""Writes the report: one HTML file that holds its data, style and script, and may load nothing."""

import base64
import hashlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from ...configs.errors import UserError
from ...envs.storage import FORMAT_VERSION, write_text
from ...training.evaluation.seeds import runs_in
from .contents import describe
from .text import embeddable

_TEMPLATES = Path(__file__).parent / "templates"
_SCRIPTS = ("dom.js", "charts.js", "results.js", "training.js", "viewer.js", "main.js")
_MARK = b'<meta name="generator" content="termrise report">'


def write_report(runs: Sequence[Path], out: Path | None = None) -> Path:
    """Returns where it went: by default report.html, in the run's directory or for several runs in the present one."""
    if not runs:
        raise UserError("report: there is no run to report on; give a run directory")
    out = (out or (runs[0] if len(runs) == 1 else Path()) / "report.html").expanduser()
    _refuse_other_file(out)
    page = _render(describe([run for path in runs for run in runs_in(path.expanduser()) or [path]]))
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        # No lock is held, so the run and a person may both be writing; each needs a draft of its own.
        with tempfile.TemporaryDirectory(prefix=".report-", dir=out.parent) as folder:
            write_text(draft := Path(folder, "report.html"), page)
            os.replace(draft, out)
    except (PermissionError, FileExistsError, NotADirectoryError) as error:
        raise UserError(f"{out}: cannot write there: {error.strerror}; choose another file with -o") from error
    return out


def _refuse_other_file(out: Path) -> None:
    if os.path.isfile(out):
        with out.open("rb") as file:
            if _MARK in file.read(256):
                return
    if os.path.lexists(out):
        raise UserError(f"{out}: exists and is not a termrise report; remove it, or choose another file with -o")


def _render(contents: dict[str, Any]) -> str:
    def read(name: str) -> str:
        return (_TEMPLATES / name).read_text(encoding="utf-8")

    def digest(text: str) -> str:
        return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()

    style, script = read("report.css"), '"use strict";\n' + "\n".join(map(read, _SCRIPTS))
    template = jinja2.Template(read("page.html"), autoescape=True, undefined=jinja2.StrictUndefined)
    return template.render(
        style=style,
        style_digest=digest(style),
        script=script,
        script_digest=digest(script),
        data=embeddable({"format_version": FORMAT_VERSION, **contents}),
    )
