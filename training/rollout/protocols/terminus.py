"""Terminus-2: batches of keystrokes for a terminal, as JSON or XML, and completion claimed twice."""

from ....configs.schema import RolloutConfig
from ....envs.terminal.replies import Parsed, as_commands, read_json, read_xml, thoughts, write_json, write_xml
from ....envs.trajectory import Keys, Turn
from ...prompts import prompt
from ..messages import Reply
from .seam import Action, ReplyProtocol


class Terminus(ReplyProtocol):
    finish = "task_complete"
    terminal = confirms = True

    def __init__(self, config: RolloutConfig) -> None:
        super().__init__(config)
        self._xml = config.protocol.endswith("xml")

    def parse(self, reply: Reply) -> Action:
        parsed = self._read(reply.text)
        if (reply.cut and not parsed.whole) or parsed.error:
            return Action(complaint=self._complain(parsed, reply.cut))
        return Action(as_commands(parsed.keys), parsed.claim, keys=parsed.keys, warning=parsed.warning)

    def spell(self, turn: Turn) -> Reply:
        keys = turn.keys or [Keys(f"{command}\n", 0.1) for command in turn.commands]
        return Reply((write_xml if self._xml else write_json)(*thoughts(turn.reply), keys, turn.claim))

    def opening(self, instruction: str, screen: str) -> str:
        return prompt("rollout/terminus", xml=self._xml, instruction=instruction, screen=screen)

    def show(self, action: Action, output: str, confirming: bool) -> str:
        return prompt("rollout/terminus_output", output=output.rstrip(), warning=action.warning, confirming=confirming)

    def _read(self, text: str) -> Parsed:
        return read_xml(text) if self._xml else read_json(text)

    def _complain(self, parsed: Parsed, cut: bool) -> str:
        return prompt("rollout/terminus_malformed", cut=cut, error=parsed.error)
