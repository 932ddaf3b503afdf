"""The protocol that a recipe names."""

from ....configs.plugins import resolve
from ....configs.schema import RolloutConfig
from .bash import BashFence
from .harbor_terminus import HarborTerminus
from .seam import ReplyProtocol
from .terminus import Terminus
from .tools import ToolCalls

PROTOCOLS: dict[str, type[ReplyProtocol]] = {
    "bash": BashFence,
    "terminus-2": Terminus,
    "terminus-2-xml": Terminus,
    "tools": ToolCalls,
}


def make_protocol(config: RolloutConfig) -> ReplyProtocol:
    if config.prompts == "harbor":
        return HarborTerminus(config)
    return resolve(config.protocol, PROTOCOLS, "rollout.protocol")(config)
