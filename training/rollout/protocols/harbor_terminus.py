"""Terminus-2 in Harbor's own words and with its own parsers, all read from an installed Harbor.

Harbor is not imported, since that needs Python 3.12. Most of its messages are expressions inside its agent's methods,
so they are found in that file's syntax tree and evaluated.
"""

import ast
import runpy
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ....configs.errors import UserError
from ....configs.schema import RolloutConfig
from ....envs.terminal.replies import Parsed, waiting_s
from ....envs.trajectory import Keys
from .seam import Action, HandoffStep
from .terminus import Terminus

# For each message: the method that makes it, and the variable that it is put in.
_MESSAGES = {
    "malformed": ("_run_agent_loop", "prompt"),
    "warned": ("_run_agent_loop", "observation"),
    "cut": ("_query_llm", "error_msg"),
    "cut_warned": ("_query_llm", "warnings_text"),
    "summary": ("_summarize", "summary_prompt"),
    "questions": ("_summarize", "question_prompt"),
    "answers": ("_summarize", "answer_request_prompt"),
    "resume": ("_summarize", "handoff_prompt"),
}
_METHODS = ("_get_error_response_type", "_get_completion_confirmation_message", "_limit_output_length")


class HarborTerminus(Terminus):
    def __init__(self, config: RolloutConfig) -> None:
        super().__init__(config)
        folder, form = _agent_folder(config.harbor_env), "xml" if self._xml else "json"
        try:
            self._template = (folder / f"templates/terminus-{form}-plain.txt").read_text(encoding="utf-8")
            parsers = runpy.run_path(str(folder / f"terminus_{form}_plain_parser.py"))
            self._parser = parsers[f"Terminus{form.upper()}PlainParser"]()
            self._agent, self._messages = _read_agent(folder / "terminus_2.py", form)
            self._try_every_message()
        except (OSError, SyntaxError, LookupError, NameError, AttributeError, TypeError, ImportError) as error:
            raise UserError(
                f"rollout.prompts: the Harbor in {folder.parents[1]} is not laid out as 0.26 is ({error!r}); "
                "install harbor==0.26.* and name its environment in rollout.harbor_env"
            ) from error

    def opening(self, instruction: str, screen: str) -> str:
        return self._template.format(instruction=instruction, terminal_state=screen)

    def show(self, action: Action, output: str, confirming: bool) -> str:
        if action.claim:
            return self._agent._get_completion_confirmation_message(output) if confirming else output
        if action.warning:
            return self._say("warned", feedback=f"WARNINGS: {action.warning}", terminal_output=output)
        return self._agent._limit_output_length(output)

    def handoff(self, step: HandoffStep, **values: str) -> str:
        return self._say(
            step,
            original_instruction=values.get("instruction"),
            current_screen=values.get("screen"),
            model_questions=values.get("questions", ""),
            summary_response=SimpleNamespace(content=values.get("summary")),
            answers_response=SimpleNamespace(content=values.get("answers", "")),
        )

    def _read(self, text: str) -> Parsed:
        try:
            result = self._parser.parse_response(text)
        except (ValueError, OverflowError, RecursionError):  # these end a trial in Harbor
            return Parsed(error="the reply cannot be parsed")
        keys = tuple(Keys(command.keystrokes, waiting_s(command.duration)) for command in result.commands)
        return Parsed(keys, bool(result.is_task_complete), result.error, result.warning)

    def _complain(self, parsed: Parsed, cut: bool) -> str:
        if cut:
            warned = self._say("cut_warned", parse_result=parsed) if parsed.warning else ""
            return self._say("cut", limit_str=f"{self.shape.max_tokens} tokens") + warned
        warnings = f"\nWARNINGS: {parsed.warning}" if parsed.warning else ""
        return self._say("malformed", feedback=f"ERROR: {parsed.error}{warnings}")

    def _say(self, message: str, **values: Any) -> str:
        return self._messages[message]({"self": self._agent, **values})

    def _try_every_message(self) -> None:
        self.opening("", "")
        for flag in (False, True):
            self.show(Action(claim=flag, warning="x"), "", flag)
            self._complain(Parsed(warning="x"), flag)
        for step in ("summary", "questions", "answers", "resume"):
            self.handoff(step)


def _agent_folder(environment: str | None) -> Path:
    if environment:
        packages = sorted(Path(environment).expanduser().glob("lib/python3*/site-packages/harbor"))
    else:
        spec = find_spec("harbor")
        packages = [Path(spec.origin).parent] if spec and spec.origin else []
    if not packages:
        raise UserError(
            f"rollout.prompts: Harbor is not installed in {environment or 'this environment'}; "
            "name the environment that has it in rollout.harbor_env, or set this to own"
        )
    return packages[0] / "agents/terminus_2"


def _read_agent(path: Path, form: str) -> tuple[Any, dict[str, Callable[[dict[str, Any]], str]]]:
    """An object with those of the agent's methods that only make text, and each message as a function."""
    nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    methods = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    members: dict[str, Any] = {"options": SimpleNamespace(parser_name=form)}
    exec(compile(ast.Module([methods[name] for name in _METHODS], []), path, "exec"), {}, members)

    def message(method: str, variable: str) -> Callable[[dict[str, Any]], str]:
        found = [
            node.value
            for node in ast.walk(methods[method])
            if isinstance(node, ast.Assign)
            and isinstance(node.value, ast.JoinedStr | ast.BinOp)
            and ast.unparse(node.targets[0]) == variable
        ]
        code = compile(ast.Expression(found[0]), path, "eval")
        return lambda values: eval(code, values)

    return type("Agent", (), members)(), {name: message(*place) for name, place in _MESSAGES.items()}
