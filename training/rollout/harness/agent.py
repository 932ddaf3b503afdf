"""Plays an episode by running a harness in the sandbox, and answering its calls of the model."""

from collections.abc import Sequence
from dataclasses import replace

import jinja2

from ....configs.errors import UserError
from ....configs.harness import HarnessConfig
from ....configs.schema import RolloutConfig
from ....envs.env import Env
from ....envs.harness.relay import Ending, HttpRequest, HttpResponse, Program
from ....envs.llm.openai_api import RequestFailed
from ....envs.trajectory import Stop, Turn, Verdict
from ..calls import NoToolCalls
from ..messages import Message, Reply, ReplyShape, Tool
from ..policy import Chat
from ..scaffolds import Scaffold
from .history import History
from .proxy import Proxy

MAX_IDLE_REQUESTS = 50
"""How many requests in a row may go without a reply of the model."""


class HarnessAgent:
    def __init__(
        self, harness: HarnessConfig, chat: Chat, scaffold: Scaffold, config: RolloutConfig, context_tokens: int
    ) -> None:
        self._harness, self._chat, self._scaffold, self._config = harness, chat, scaffold, config
        scaffold.finish = harness.finish
        self._history, self._proxy = History(scaffold), Proxy(self._ask, context_tokens)
        self._variables = {"TERMRISE_CONTEXT_TOKENS": str(context_tokens)}
        self._variables |= dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), self._proxy.key)
        self.system = self.opening = self._trouble = ""
        self._idle_requests, self._full, self._out_of_turns = 0, False, False

    @property
    def turns(self) -> list[Turn]:
        return self._history.turns

    async def play(self, env: Env, instruction: str, max_turns: int) -> Stop:
        """A harness that exits cleanly claims completion. It is started again for each objection, and each step."""
        history, self._max_turns, remark = self._history, max_turns, ""
        history.aid = self._scaffold.opening()
        while True:
            history.start(instruction)
            turns_before = len(self.turns)
            variables = self._variables | {"TERMRISE_INSTRUCTION": f"{instruction}\n\n{remark}".strip()}
            ending = await env.launch(Program(self._harness.command, {**self._harness.env, **variables}, self._serve))
            stop = self._stop(ending, called=len(self.turns) > turns_before)
            if stop == "claimed":
                self.turns[-1] = replace(self.turns[-1], claim=True)
                if remark := await env.on_claim() or "":
                    continue
            if stop in ("claimed", "time") and (following := await env.advance()):
                instruction, history.aid, remark = following, "", ""
            elif stop == "claimed" and (objection := await self._scaffold.on_claim(env)) is not None:
                history.aid = "\n".join(filter(None, dict.fromkeys((self._scaffold.opening(), objection))))
            else:
                return stop

    def explain(self, verdict: Verdict) -> Verdict:
        """Adds what went wrong with the harness. A model that was never called has not failed."""
        if not self._trouble:
            return verdict
        outcome = verdict.outcome if self.turns or verdict.success else "error"
        return replace(verdict, outcome=outcome, reason="; ".join(filter(None, (verdict.reason, self._trouble))))

    def _stop(self, ending: Ending, called: bool) -> Stop:
        stop: Stop = "harness"
        if self._out_of_turns:
            return "turns"
        if self._full:
            stop, what = "tokens", "ended with a full context"
        elif ending.how == "stopped":
            what = f"made {MAX_IDLE_REQUESTS} requests in a row that the model could not answer"
        elif ending.how in ("time", "sandbox"):
            stop, what = ending.how, "ran out of time" if ending.how == "time" else "lost its connection to the model"
        elif called and not ending.exit_code:
            return "claimed"
        else:
            what = f"exited with status {ending.exit_code}"
        what += " without a reply from the model" * (not called)
        refusal = self._proxy.refusal and f"; its last request was refused: {self._proxy.refusal}"
        self._trouble = f"the harness {self._harness.name} {what}{refusal}; its last output: {ending.output or 'none'}"
        return stop

    async def _serve(self, request: HttpRequest) -> HttpResponse | None:
        self._idle_requests += 1
        if self._idle_requests > MAX_IDLE_REQUESTS:
            return None
        response = await self._proxy.serve(request)
        return None if self._out_of_turns else response

    async def _ask(self, sent: Sequence[Message], tools: tuple[Tool, ...]) -> tuple[Reply, int] | None:
        messages = self._history.restore(sent)
        if len(self.turns) >= self._max_turns:
            self._out_of_turns = True
            return None
        try:
            reply = await self._chat.reply(messages, ReplyShape(self._config.max_reply_tokens, tools=tools))
        except NoToolCalls as error:
            raise UserError(
                f"rollout.harness: {self._harness.name} uses tools, and the model's chat template has no tool calls "
                "that termrise can read; choose another model, or a harness such as mini-swe-agent-text"
            ) from error
        except (jinja2.TemplateError, TypeError) as error:
            raise RequestFailed(f"the chat template cannot show the harness's request: {error}") from error
        self._full = reply is None
        if reply is None:
            return None
        if not self.turns:
            self.system, self.opening = sent[0].text * (sent[0].role == "system"), sent[-1].text
        self._history.add(sent, reply)
        self._idle_requests = 0
        return reply, self._chat.used_tokens - reply.tokens
