"""Takes a tool's output out of what the harness wrote around it.

Logs are converted from format to format with their outputs unchanged, so the text decides, and not the format.
"""

import json
import re
from contextlib import suppress
from dataclasses import replace

from ..trajectory import Call
from .entries import Answered

_CODEX = re.compile(
    r"((?:(?:Chunk ID|Wall time|Exit code|Process |Original token count|Total output lines)[^\n]*\n)+)Output:\n?"
    r"(?:Total output lines: \d+\n\n)?"
)
_GEMINI = re.compile(
    r"(?:Command: .*?\nDirectory: [^\n]*\n)?(?:Output|Stdout): (.*?)"
    r"((?:\n(?:Error|Exit Code|Signal|Background PIDs): [^\n]*)*)\nProcess Group PGID: \S+\s*",
    re.DOTALL,
)
_MINI = re.compile(r"(<exception>.*?</exception>\s*)?<returncode>(-?\d+)</returncode>\s*(.*)", re.DOTALL)
_MINI_CUT = re.compile(r"<output_head>\n?(.*?)</output_head>.*?<output_tail>\n?(.*?)</output_tail>", re.DOTALL)
_GAP = "\n[... output truncated ...]\n"
_OURS = re.compile(r"(?:^|\n)\[(?:exit status (\d+)|(timed out|the sandbox stopped: .*)|the shell ended; .*)\]\Z")
_REMINDER = re.compile(r"\n*<system-reminder>.*?(?:</system-reminder>\n?|\Z)", re.DOTALL)
_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_PREAMBLE = re.compile(r"\A(?:OBSERVATION:\n|Observation: |EXECUTION RESULT of \[\w+\]:\n)")
_FOOTER = re.compile(
    r"(?:(?:\[The command completed|\[Command finished|<exited|<shellId: \S+ completed)"
    r" with exit code (?P<code>-?\d+)\.?[\]>]"
    r"|\[(?:Current working directory|Jupyter current working directory): (?P<folder>.*)\]"
    r"|\(Current directory: (?P<directory>.*)\)|^(?:\(\S+\) )?[\w.-]+@[\w.-]+:(?P<prompt>/\S*) ?[#$]"
    r"|(?P<unfinished>\[The command (?:has no new output|timed out).*\])"
    r"|\[(?:Jupyter )?Python [Ii]nterpreter: .*\]|\(Open file: .*\)|^bash-\$) *\Z"
)
_NO_RESULT = re.compile(
    r"Please always provide EXACTLY ONE|Format error:|Your output was not formatted correctly"
    r"|The last command <command>"
    r"|aborted(?: by user.*)?\Z|exec command rejected|exec_command failed|failed in sandbox|execution error:"
    r"|<persisted-output>|The command '.*' was cancelled|ERROR:\n"
)
_SILENCE = (
    "Your command ran successfully and did not produce any output.",
    "(Bash completed with no output)",
    "(no content)",
    "<no output>",
)


def answered(call: Call, answer: Answered) -> Call:
    call = replace(call, exit_code=answer.exit_code, folder_after=answer.folder, details=answer.details)
    if answer.framing == "none":
        return replace(call, output=answer.text, ends="exact", lasting=False)
    if answer.framing == "termrise":
        return _ours(call, answer.text)
    text = _PREAMBLE.sub("", answer.text)
    if call.tool == "bash" and _NO_RESULT.match(text):
        return call
    if answer.framing == "claude":
        return _claude(call, answer.text)
    return _json(call, text) or _codex(call, text) or _mini(call, text) or _gemini(call, text) or _terminal(call, text)


def _ours(call: Call, text: str) -> Call:
    call = replace(call, exit_code=0)
    while note := _OURS.search(text):
        text = text[: note.start()]
        if note[1] or note[2]:
            call = replace(call, exit_code=int(note[1]) if note[1] else None, unfinished=bool(note[2]))
        else:
            call = replace(call, lasting=False)
    return replace(call, output=text)


def _claude(call: Call, text: str) -> Call:
    text = _REMINDER.sub("", text)
    if failure := re.match(r"(?:Error: )?Exit code (\d+)\n?", text) if call.exit_code else None:
        text, call = text[failure.end() :], replace(call, exit_code=int(failure[1]))
    text = re.sub(r"\n?Shell cwd was reset to .*\Z", "", text)
    unfinished = bool(call.details.get("interrupted") or call.arguments.get("run_in_background"))
    return replace(call, output="" if text in _SILENCE else text, unfinished=unfinished)


def _json(call: Call, text: str) -> Call | None:
    if not text.startswith("{"):
        return None
    with suppress(ValueError, LookupError, TypeError):
        result = json.loads(text)
        code = int(result.get("returncode", {**result, **result.get("metadata", {})}.get("exit_code")))
        if "output_head" in result:
            output = result["output_head"] + _GAP + result["output_tail"]
        else:
            output = result["stdout"] + result.get("stderr", "") if "stdout" in result else result["output"]
        return replace(call, output=str(output), exit_code=code, ends="exact", lasting=False)
    return None


def _codex(call: Call, text: str) -> Call | None:
    if not (header := _CODEX.match(text)):
        return None
    code, output = re.search(r"(?:exited with code|Exit code:) (-?\d+)", header[1]), text[header.end() :]
    output = _plain(output) if call.arguments.get("tty") else output
    call = replace(call, output=output, exit_code=int(code[1]) if code else None, unfinished=not code)
    return replace(call, ends="exact", lasting=False)


def _gemini(call: Call, text: str) -> Call | None:
    if "\nProcess Group PGID: " not in text[-100:] or not (result := _GEMINI.fullmatch(text)):
        return None
    code = re.search(r"\nExit Code: (-?\d+)", result[2])
    output = "\n".join(part for part in result[1].split("\nStderr: ") if part != "(empty)")
    return replace(call, output=_plain(output), exit_code=int(code[1]) if code else 0, lasting=False)


def _mini(call: Call, text: str) -> Call | None:
    if not (result := _MINI.match(text)):
        return None
    call = replace(call, exit_code=int(result[2]), ends="exact", lasting=False, unfinished=bool(result[1]))
    if result[3].startswith("<output>") and "</output>" in result[3]:
        return replace(call, output=result[3].rpartition("</output>")[0].removeprefix("<output>").removeprefix("\n"))
    cut = _MINI_CUT.search(result[3])
    return replace(call, output=cut[1] + _GAP + cut[2] if cut else None)


def _terminal(call: Call, text: str) -> Call:
    """SWE-agent and OpenHands run commands in a terminal, and add lines about its state."""
    text = _plain(text)
    while True:
        above, _, last = text.rstrip("\n").rpartition("\n")
        if not (footer := _FOOTER.search(last[-500:])):
            break
        text = "\n".join(part for part in (above, last[: len(last) - len(footer[0])]) if part)
        folder = footer["folder"] or footer["directory"] or footer["prompt"]
        call = replace(call, folder_after=folder or call.folder_after)
        call = replace(call, exit_code=int(footer["code"]) if footer["code"] else call.exit_code)
        call = replace(call, unfinished=call.unfinished or bool(footer["unfinished"]))
    if call.tool == "bash" and (text + "\n").startswith(echo := call.arguments["command"].strip() + "\n"):
        text = text[len(echo) :]
    text = "" if text.strip() in _SILENCE else text
    return replace(call, output=text, unfinished=call.unfinished or call.exit_code == -1)


def _plain(text: str) -> str:
    return _ESCAPE.sub("", text).replace("\r\n", "\n").removesuffix("\r")
