"""Follows the events of a log, and keeps apart what the agent found from what it made."""

import posixpath
from collections.abc import Iterator

from ....logs.content import Unusable
from ....paths import within
from . import events as e
from .edits import Change, Edit, Pause
from .history import History
from .risks import Risk, self_contained
from .workspace import Withheld

MAX_PATHS = 20_000


class Tree:
    def __init__(self) -> None:
        self.histories: list[History] = []
        self.withheld: dict[str, Withheld] = {}
        self._now: dict[str, History] = {}
        self._first: dict[str, History] = {}
        self._new_folders: dict[str, int] = {}
        self._maybe_new_folders: dict[str, int] = {}
        self._listings: dict[str, tuple[e.Listed, int]] = {}
        self._moves: list[tuple[str, str]] = []
        self._risks: list[Risk] = []
        self._staged = self._committed = False
        self._step = 0

    def apply(self, event: e.Event, step: int) -> None:
        self._step = step
        match event:
            case e.Ran():
                self._ran(event)
            case e.Recorded(committed):
                self._staged, self._committed = True, self._committed or committed
            case e.Moved(path, target) if e.ANY in path + target:
                self._moved_unseen(path, target)
            case _ if e.ANY in event.path:
                self._risks += [Risk(step, (event.path,))] if isinstance(event, e.Edited | e.MadeFolder) else []
            case e.Seen() | e.SeenEnd():
                self._at(event.path).see(event, step)
            case e.Named(path):
                self._at(path).name(event, step)
            case e.Listed(path):
                self._at(path).name(e.Named(path, "folder"), step)
                self._listings.setdefault(path, (event, len(self._risks)))
            case e.Missing(path, created) if path not in self._now:
                self._replace(path, f"made in step {step}" if created else "")
            case e.Edited(path, edit):
                history = self._at(path)
                if not edit.may_create:
                    history.name(e.Named(path, "file"), step)
                history.edit(edit, step)
            case e.ModeChanged(path):
                self._at(path).mode_changed = True
            case e.MadeFolder(path, surely_new):
                self._made_folder(path, surely_new)
            case e.Removed(path):
                for below in self._below(path):
                    del self._now[below]
                self._replace(path, "")
                self._new_folders[path] = step
            case e.Moved():
                self._move(event)
            case e.Diffed():
                self._diff(event)

    def _at(self, path: str) -> History:
        """What stands at the path now, brought up to date with the programs that ran since it was last met."""
        if not (history := self._now.get(path)):
            if len(self.histories) >= MAX_PATHS:
                raise Unusable(f"it names over {MAX_PATHS:,} paths, which is the limit")
            origin = self._before_moves(path)
            if origin in self._first:
                history = self._replace(path, "")
            elif (proof := self._proof_of_newness(origin)) or (doubt := self._doubt(path)):
                history = self._replace(path, proof or doubt, bool(proof))
            else:
                history = self._found(path, origin)
        elif unseen := self._risks[history.risks_seen :]:
            history.edit(Change() if any(risk.may_change(path) for risk in unseen) else Pause(), self._step)
        history.risks_seen = len(self._risks)
        return history

    def _found(self, path: str, origin: str) -> History:
        self._now[path] = self._first[origin] = history = History(origin)
        self.histories.append(history)
        return history

    def _replace(self, path: str, why: str, surely: bool = True) -> History:
        """Whatever is at the path from now on was not there at first."""
        self._now[path] = history = History(None)
        self.histories.append(history)
        if why:
            self.withheld.setdefault(path, Withheld(path, why, surely))
        return history

    def _proof_of_newness(self, path: str) -> str:
        for folder, name in _ancestry(path):
            if folder in self._new_folders:
                return f"its folder was made in step {self._new_folders[folder]}"
            listing, risks = self._listings.get(folder, (None, 0))
            # With no program since, a name that the listing lacks only shows that it was misread.
            lacking = listing and name not in listing.names and (listing.hidden or not name.startswith("."))
            if lacking and self._risks[risks:]:
                return "an earlier listing does not have it"
        return ""

    def _doubt(self, path: str) -> str:
        ran = len(self._risks)
        if any(self._maybe_new_folders.get(folder, ran) < ran for folder, _ in _ancestry(path)):
            return "its folder may be new, and a program ran since"
        risk = next((risk for risk in self._risks if risk.may_create(path)), None)
        return f"the command of step {risk.step} may have written it" if risk else ""

    def _ran(self, ran: e.Ran) -> None:
        script = self._now.get(ran.script)
        code = f"{ran.code}\n{script.code() if script else ''}".strip()
        known = code and (not ran.script or (script and not (script.origin and script.named_at)))
        plain = known and self_contained(code, ran.shell or ran.script.endswith(".sh"))
        self._risks.append(Risk(self._step, ran.paths, code, not plain, ran.unpacks))

    def _made_folder(self, path: str, surely_new: bool) -> None:
        if surely_new:
            self._replace(path, f"made in step {self._step}").kind = "folder"
            self._new_folders[path] = self._step
            return
        for folder in [path, *(folder for folder, _ in _ancestry(path))]:
            if any(history.named_at and history.origin for history in map(self._now.__getitem__, self._below(folder))):
                return
            history = self._at(folder)
            history.may_be_new, history.kind = history.named_at is None, "folder"
            if folder == path:
                self._maybe_new_folders.setdefault(path, len(self._risks))

    def _move(self, move: e.Moved) -> None:
        source, target, why = move.path, move.target, f"made in step {self._step}"
        inner = posixpath.join(target, posixpath.basename(source))
        known = self._now.get(target)
        into = (known and known.kind == "folder") or len(self._below(target)) > bool(known)
        moved = self._at(source)
        # A target that was never seen may be a folder, so both places are the agent's.
        places = [inner] if into else [target] if known and known.kind == "file" else [target, inner]
        if source in places:
            return
        plain = moved.kind == "file" or (moved.kind == "unknown" and "." in posixpath.basename(source)[1:])
        for place in places:
            self._at(place)
            self._replace(place, why if place == places[0] else "")
            if move.copy and not plain:
                self._new_folders[place] = self._step
            elif not move.copy:
                self._now |= {place + path[len(source) :]: self._now[path] for path in self._below(source)}
                self._moves += [] if plain else [(place, source)]
        if not move.copy:
            for path in self._below(source):
                self._replace(path, "")

    def _moved_unseen(self, source: str, target: str) -> None:
        inner = posixpath.join(target, posixpath.basename(source))
        self._risks.append(Risk(self._step, (target if e.ANY in target else inner,)))
        if e.ANY not in target and self._at(target).kind != "folder":
            self._at(target).edit(Edit(), self._step)

    def _diff(self, diffed: e.Diffed) -> None:
        if self._committed or (self._staged and diffed.index):
            return
        history = self._first.get(diffed.path)
        if diffed.old is None:
            if not history and diffed.path not in self._now:
                self._replace(diffed.path, "git has no such file")
            return
        if history and self._now.get(diffed.path) is history:
            self._at(diffed.path)
        if not history:
            doubted = self._now.get(diffed.path)
            history = self._found(diffed.path, diffed.path)
            history.edit(Change(), self._step)
            history.risks_seen = len(self._risks)
            self._now[diffed.path] = doubted or history
            self.withheld.pop(diffed.path, None)
        history.diff(diffed, self._step)

    def _before_moves(self, path: str) -> str:
        for target, source in reversed(self._moves):
            if within(path, target):
                path = source + path[len(target) :]
        return path

    def _below(self, folder: str) -> list[str]:
        start = folder.rstrip("/") + "/"
        return [path for path in self._now if path == folder or path.startswith(start)]


def _ancestry(path: str) -> Iterator[tuple[str, str]]:
    """Each folder above the path, with the name in it that leads there."""
    while path != "/":
        path, name = posixpath.split(path)
        yield path, name
