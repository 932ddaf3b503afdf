"""Runs a row's reference command in two sandboxes, and records what a right answer must do."""

import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from ....configs.sandbox import SandboxConfig
from ...attempts.attempt import Attempt, open_attempt
from ...paths import within
from ...sandbox.choice import choose, prepared
from ...sandbox.contract import Change, CommandResult
from ...tasks.task import Script, Task
from . import answers, commands

SCRIPTS = {name: (Path(__file__).parent / name).read_text() for name in ("test.sh", "files.sh", "output.sh")}
TIMEOUT_S = 20.0
MAX_OUTPUT_BYTES, MAX_OUTPUT_LINES, MAX_FILES = 64_000, 1000, 20_000

_OUT, _ERR = "/logs/artifacts/out", "/logs/artifacts/err"
# Side effects of running a program, which no task is about.
_INCIDENTAL = re.compile(
    r"^/(logs|solution|run|var/cache)(/|$)|/(__pycache__|\.cache)(/|$)|/\.git/index$|/\.(lesshst|viminfo|\w+_history)$"
)
_SYSTEM_FILE = re.compile(r"(?:^|[|;&(]\s*)(?:ls|cat|find|grep|wc|head|tail|cut|cp|sort)\s[^|;&]*?(?<!\S)(/etc|/usr)\b")
_MISSING = re.compile(r".*(not found|No such file or directory|syntax error|invalid option|not permitted).*")
# The second run stands for another day and another kind of sandbox.
_ELSEWHERE = """
declare -A paths
while IFS= read -r -d '' entry; do
  printf -v path %q "${entry#* }"
  paths[${entry%% *}]+=" $path"
done < <(walk -printf '%Ts %p\\0')
for time in "${!paths[@]}"; do eval "touch -ch -d @$((time - 34567890)) ${paths[$time]}"; done 2>/dev/null
mkdir -p /solution /logs/agent /logs/verifier; touch /solution/solve.sh /logs/agent/oracle.txt
[ -e /.dockerenv ] && rm /.dockerenv || touch /.dockerenv
"""


class Unfit(Exception):
    """Why a row makes no task."""


@dataclass(frozen=True)
class Expected:
    """The variables of the verifier's scripts, which describe them."""

    order: str
    details: str
    tidy: str
    spacing: str = "any"
    watched: Sequence[str] = ()
    changed: Sequence[str] = ()
    written: Sequence[str] = ()
    wanted: Mapping[str, str] = field(default_factory=dict)
    answers: Sequence[str] = ()
    views: Sequence[str] = ()

    def as_shell(self) -> str:
        lines = []
        for name, value in asdict(self).items():
            if isinstance(value, str):
                lines.append(f"{name}={shlex.quote(value)}")
            elif isinstance(value, Mapping):
                pairs = "".join(f"  [{shlex.quote(key)}]={shlex.quote(value[key])}\n" for key in sorted(value))
                lines.append(f"declare -A {name}=(\n{pairs})")
            else:
                lines.append(f"{name}=({shlex.join(value)})")
        return "\n".join(lines) + "\n"


async def study(instruction: str, command: str, blank: Task, config: SandboxConfig) -> Expected:
    """`blank` is any task on the environment. Raises Unfit."""
    if cause := commands.depends_on(command):
        raise Unfit(f"its result varies with {cause}")
    on_host = choose(blank, config).kind == "bubblewrap" and not prepared(blank, config)
    if on_host and (system := _SYSTEM_FILE.search(command)):
        raise Unfit(f"its result varies with the machine: without an image, {system[1]} is the host's; use --image")
    config = config.model_copy(update={"fixed_dates": False, "max_output_bytes": 1 << 24})
    expected = Expected(answers.order_of(instruction, command), commands.details(command), commands.tidy(command))

    async with open_attempt(blank, config) as attempt:
        first = _Run(attempt, blank)
        output = await first.reference(command)
        expected = _with_changes(expected, await first.changes(), attempt.sandbox.workdir, instruction, command)
        expected = replace(expected, spacing=answers.spacing_of(instruction, output) if output.strip() else "any")
        after, lines = await first.files(expected), await first.lines(expected)
    async with open_attempt(blank, config) as attempt:
        second = _Run(attempt, blank)
        before = await second.files(expected)
        await second.script(expected, _ELSEWHERE)
        await second.reference(command)
        after_again, lines_again = await second.files(expected), await second.lines(expected)

    if varying := _differing(after, after_again):
        raise Unfit(f"its result varies between runs: {varying[0]} differs")
    expected = replace(expected, wanted=after, changed=_differing(before, after))
    if lines and (not expected.changed or answers.asks_for_output(instruction)):
        if (sorted(lines) != sorted(lines_again)) if expected.order == "any" else lines != lines_again:
            raise Unfit("its output varies between runs, days or kinds of sandbox")
        if len(output.encode()) > MAX_OUTPUT_BYTES or len(lines) > MAX_OUTPUT_LINES:
            raise Unfit(f"it cannot be checked: it prints over {MAX_OUTPUT_LINES} lines or {MAX_OUTPUT_BYTES} bytes")
        if re.search("[\0\x1c-\x1e\ufffd]", output):
            raise Unfit("it cannot be checked: its output is not text")
        known = {"/".join(path.split("/")[start:]) for path in after for start in range(1, path.count("/") + 1)}
        right, views = answers.answers_and_views(instruction, lines, lambda name: name.lstrip("/") in known)
        return replace(expected, answers=right, views=views if expected.spacing == "any" else ["same"])
    if not expected.changed:
        raise Unfit("it cannot be checked: the reference prints nothing and changes no file")
    return expected


def _with_changes(expected: Expected, changes: list[Change], workdir: str, instruction: str, command: str) -> Expected:
    if any("/.git/" in change.path for change in changes):
        raise Unfit("it cannot be checked: it changes a git repository's own files")
    above = {posixpath.dirname(change.path) for change in changes}
    # A folder counts as changed whenever something in it does.
    own = [change for change in changes if change.kind == "added" or change.path not in above]
    written = [change.path for change in own if posixpath.basename(change.path) in commands.redirections(command)]
    for change in own:
        name = posixpath.basename(change.path)
        if change.path in written and change.kind == "added" and name.casefold() not in instruction.casefold():
            raise Unfit(f"it cannot be checked: the instruction does not name {change.path}")
    places = {workdir} - {"/"}
    for change in (change for change in own if not (change.folder and change.kind == "changed")):
        # Beside what is removed or edited there may be files that must be spared.
        nested = change.kind != "added" and change.path.count("/") > 2 and "/." not in change.path
        places.add(posixpath.dirname(change.path) if nested else change.path)
    watched = [place for place in sorted(places) if not any(o != place and within(place, o) for o in places)]
    return replace(expected, watched=watched, changed=[change.path for change in own], written=written)


def _differing(one: Mapping[str, str], other: Mapping[str, str]) -> list[str]:
    return sorted(path for path in {*one, *other} if one.get(path) != other.get(path))


class _Run:
    def __init__(self, attempt: Attempt, task: Task) -> None:
        self._attempt, self._step = attempt, task.steps[0]

    async def reference(self, command: str) -> str:
        """What it prints, without its complaints."""
        result = await self._play(f"bash -c {shlex.quote(command)} 2>{_ERR} | cat >{_OUT}; exit $PIPESTATUS")
        if result.timed_out or result.fatal:
            raise Unfit(f"the reference fails: {result.fatal or f'it takes over {TIMEOUT_S:.0f} s'}")
        both = await self._play(
            f"head -c 2000 {_ERR} | tr -d '\\0'; printf '\\0'; head -c {MAX_OUTPUT_BYTES + 1} {_OUT}"
        )
        errors, _, output = both.output.partition("\0")
        # diff and grep -c answer with a status of 1.
        failed = result.exit_code and (errors.strip() or result.exit_code != 1 or not output.strip())
        if (missing := _MISSING.search(errors)) or failed:
            said = missing[0] if missing else errors.strip().rpartition("\n")[2]
            raise Unfit(f"the reference fails: {said[:200] or f'its exit status is {result.exit_code}'}")
        return output

    async def changes(self) -> list[Change]:
        changes = (await self._attempt.sandbox.snapshot()).changes
        if len(changes) > MAX_FILES // 10:
            raise Unfit(f"it cannot be checked: it changes over {MAX_FILES // 10} files")
        return [change for change in changes if not _INCIDENTAL.search(change.path)]

    async def files(self, expected: Expected) -> dict[str, str]:
        listing = 'read_files; for path in "${!found[@]}"; do printf "%s\\0" "$path" "${found[$path]}"; done'
        words = await self.script(expected, listing)
        if len(words) > 2 * MAX_FILES or any("\ufffd" in word for word in words):
            raise Unfit(f"it cannot be checked: there are over {MAX_FILES} files, or a name is not UTF-8")
        return dict(zip(words[::2], words[1::2], strict=True))

    async def lines(self, expected: Expected) -> list[str]:
        """The reference's output as the verifier would read it."""
        read = f"normalise \"$(head -c {MAX_OUTPUT_BYTES + 1} {_OUT} | tr -d '\\0')\""
        return await self.script(expected, read + '; for line in "${lines[@]}"; do printf "%s\\0" "$line"; done')

    async def script(self, expected: Expected, body: str) -> list[str]:
        """Runs it with the verifier's functions, and returns the words that it ends with NUL."""
        parts = ["export LC_ALL=C; set -f", expected.as_shell(), SCRIPTS["files.sh"], SCRIPTS["output.sh"], body, ":"]
        result = await self._play("\n".join(parts))
        if result.exit_code != 0 or result.output.rpartition("\0")[2]:
            said = result.fatal or result.output.rpartition("\0")[2][-200:] or "it takes too long"
            raise Unfit(f"it cannot be checked: the verifier fails on the reference's files: {said}")
        return result.output.split("\0")[:-1]

    async def _play(self, command: str) -> CommandResult:
        return await self._attempt.play(Script((), command), self._step, TIMEOUT_S)
