"""The model's native tool calls."""

from dataclasses import replace

from ....configs.schema import RolloutConfig
from ....envs.trajectory import Turn
from ...prompts import prompt
from ..messages import Reply, ReplyShape, Tool, ToolCall
from .bash import prose, shell_action
from .seam import Action, ReplyProtocol


def _tool(name: str, description: str, **parameters: str) -> Tool:
    properties = {key: {"type": "string", "description": text} for key, text in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


TOOLS = (
    _tool(
        "bash", "Runs a command in a lasting shell, and returns its output.", command="The command. It gets no input."
    ),
    _tool("finish", "Ends your work, once the task is done."),
)


class ToolCalls(ReplyProtocol):
    finish = "finish"

    def __init__(self, config: RolloutConfig) -> None:
        self.system = prompt("rollout/tools")
        self.shape = ReplyShape(config.max_reply_tokens, tools=TOOLS)

    def parse(self, reply: Reply) -> Action:
        commands = [call.arguments.get("command") for call in reply.calls if call.name == "bash"]
        unknown = [call.name for call in reply.calls if call.name not in ("bash", "finish")]
        if not reply.calls or unknown or not all(isinstance(text, str) and text for text in commands):
            facts = {"cut": reply.cut, "called": bool(reply.calls), "unknown": unknown}
            return Action(complaint=prompt("rollout/tools_malformed", **facts))
        action = shell_action(list(map(str, commands)))
        return replace(action, claim=True, conditional=False) if len(commands) < len(reply.calls) else action

    def spell(self, turn: Turn) -> Reply:
        calls = [ToolCall("bash", {"command": text}, f"call{index:05}") for index, text in enumerate(turn.commands)]
        return Reply(prose(turn.reply), calls=(*calls, *([ToolCall("finish", {}, "call99999")] if turn.claim else [])))
