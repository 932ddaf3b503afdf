"""How far each log has come. It is on disk, so that a run resumes, and so that its memory stays flat."""

import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....configs.errors import MachineError
from ...digests import digest
from ...storage import FORMAT_VERSION
from .pairing import Terms

_PARTNERS = 500
_UNTRIED_TWINS = "twins = ? AND NOT final AND reached = 'replayed'"
_SCHEMA = f"""
PRAGMA user_version = {FORMAT_VERSION};
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS logs (
    name TEXT PRIMARY KEY COLLATE NOCASE, source TEXT UNIQUE, place TEXT, content TEXT, reached TEXT,
    reason TEXT DEFAULT '', detail TEXT DEFAULT '', final INTEGER DEFAULT 1,
    twins TEXT, rank INTEGER, fidelity REAL, language TEXT, terms TEXT
);
CREATE INDEX IF NOT EXISTS by_twins ON logs (twins);
CREATE INDEX IF NOT EXISTS by_language ON logs (language, name);
CREATE TABLE IF NOT EXISTS tasks (
    name TEXT, mode TEXT, reason TEXT, detail TEXT, final INTEGER, PRIMARY KEY (name, mode)
);
"""


@dataclass(frozen=True)
class Outcome:
    name: str
    source: str
    reached: str
    reason: str
    detail: str
    fidelity: float | None
    tasks: list[str]
    failed_modes: dict[str, str]


@contextmanager
def open_ledger(path: Path) -> Iterator["Ledger"]:
    try:
        # The event loop's thread uses it while this one waits.
        with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as connection:
            connection.executescript(_SCHEMA)
            yield Ledger(connection)
    except sqlite3.Error as error:
        raise MachineError(f"{path}: {error}; free some space, or if it is damaged choose a new folder") from error


class Ledger:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run = connection.execute

    def known(self, source: str) -> tuple[str, str] | None:
        """Its name, and the digest of its content."""
        return self._run("SELECT name, content FROM logs WHERE source = ?", (source,)).fetchone()

    def new_name(self, wanted: str, source: str) -> str:
        """One that is safe as a folder's, and that no other log has."""
        for ending in ("", f"-{Path(source).parent.name[-30:]}", f"-{digest(source)[:12]}"):
            name = re.sub(r"[^\w.-]|^[.-]", "_", (wanted or "log").encode()[:100].decode(errors="ignore") + ending)
            ours = name.endswith((".json", ".jsonl"))
            if not ours and not self._run("SELECT 1 FROM logs WHERE name = ?", (name,)).fetchone():
                break
        return name

    def enter(self, **columns: Any) -> None:
        marks = ", ".join("?" * len(columns))
        self._run(f"INSERT OR REPLACE INTO logs ({', '.join(columns)}) VALUES ({marks})", tuple(columns.values()))

    def update(self, name: str, **columns: Any) -> None:
        self._run(f"UPDATE logs SET {', '.join(f'{c} = ?' for c in columns)} WHERE name = ?", (*columns.values(), name))

    def waiting(self, column: str, reached: str) -> tuple[int, Iterator[str]]:
        """How many values of the column the unfinished logs at that step have, and those values one at a time."""
        where = "FROM logs WHERE NOT final AND reached = ?"

        def values() -> Iterator[str]:
            query, last = f"SELECT {column} {where} AND {column} > ? ORDER BY 1 LIMIT 1", ""
            while row := self._run(query, (reached, last)).fetchone():
                yield (last := row[0])

        return self._run(f"SELECT count(DISTINCT {column}) {where}", (reached,)).fetchone()[0], values()

    def waiting_sizes(self) -> Iterator[int]:
        """For each request that is unfinished, about how many lines its best log shows."""
        return (rank for (rank,) in self._run("SELECT max(rank) FROM logs WHERE NOT final GROUP BY twins"))

    def best_twin(self, twins: str) -> str | None:
        """Of the untried logs of one request, the one that shows most."""
        query = f"SELECT name FROM logs WHERE {_UNTRIED_TWINS} ORDER BY rank DESC, name LIMIT 1"
        return next((name for (name,) in self._run(query, (twins,))), None)

    def drop_twins(self, twins: str) -> None:
        """Once one log of a request is kept, the rest are duplicates."""
        kept = "SELECT name FROM logs WHERE twins = ? AND reached IN ('sufficient', 'gated')"
        if row := self._run(kept, (twins,)).fetchone():
            drop = f"UPDATE logs SET final = 1, reason = 'it is a duplicate', detail = ? WHERE {_UNTRIED_TWINS}"
            self._run(drop, (f"of {row[0]}", twins))

    def partners(self, name: str, language: str) -> dict[str, Terms]:
        """The workspaces of the language whose names are nearest to its own."""
        query = "SELECT name, terms FROM logs WHERE language = ? AND name {} ? ORDER BY name {} LIMIT ?"
        sides = (query.format("<", "DESC"), query.format(">", ""))
        rows = (row for side in sides for row in self._run(side, (language, name, _PARTNERS // 2)))
        return {other: json.loads(terms) for other, terms in rows}

    def fidelity(self, name: str) -> float:
        return self._run("SELECT fidelity FROM logs WHERE name = ?", (name,)).fetchone()[0]

    def modes(self, name: str) -> dict[str, tuple[str, str, bool]]:
        """For each mode that was tried: why it gave no task, the detail, and whether that is final."""
        rows = self._run("SELECT mode, reason, detail, final FROM tasks WHERE name = ?", (name,))
        return {mode: (reason, detail, bool(final)) for mode, reason, detail, final in rows}

    def enter_mode(self, name: str, mode: str, reason: str = "", detail: str = "", final: bool = True) -> None:
        self._run("INSERT OR REPLACE INTO tasks VALUES (?, ?, ?, ?, ?)", (name, mode, reason, detail, final))

    def forget_modes(self, name: str) -> None:
        self._run("DELETE FROM tasks WHERE name = ?", (name,))

    def outcomes(self) -> Iterator[Outcome]:
        rows = self._run("SELECT name, place, reached, reason, detail, fidelity FROM logs ORDER BY rowid")
        for name, place, reached, reason, detail, fidelity in rows:
            modes = self.modes(name)
            tasks = [f"{name}-{mode}" for mode, (why, _, _) in modes.items() if not why]
            failed = {mode: f"{why}: {more}" if more else why for mode, (why, more, _) in modes.items() if why}
            yield Outcome(name, place, reached, reason, detail, fidelity, tasks, failed)
