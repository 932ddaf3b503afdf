"""How vLLM serves an exported model, and how Harbor scores it."""

import json
import shlex
from dataclasses import dataclass

import yaml

from ...configs.harness import OWN_LOOP
from ...configs.redaction import masked, without_masks
from ...configs.schema import TERMINUS, RolloutConfig
from ...configs.tasks import EvalConfig
from ...training.rollout.template import template_options

_PORT = 8000


@dataclass(frozen=True)
class Serving:
    name: str
    trained: RolloutConfig
    sampling: EvalConfig
    dtype: str
    positions: int | None
    model_type: str
    thinks: bool
    multimodal: bool

    @property
    def speaks_terminus(self) -> bool:
        return self.trained.protocol in TERMINUS and OWN_LOOP in self.trained.harnesses

    @property
    def context_tokens(self) -> int:
        tokens = self._limit("max_context_tokens")
        return min(tokens, self.positions or tokens)

    @property
    def reply_tokens(self) -> int:
        tokens = self._limit("max_reply_tokens")
        return tokens if tokens < self.context_tokens else self.context_tokens // 2

    def script(self) -> str:
        options = [
            ("--served-model-name", self.name),
            ("--host", "127.0.0.1", "--port", str(_PORT)),
            ("--dtype", self.dtype),
            ("--max-model-len", str(self.context_tokens)),
            *([("--language-model-only",)] if self.multimodal else []),
        ]
        if self.thinks and self.trained.thinking != "off":
            options.append(("--reasoning-parser", "qwen3" if self.model_type.startswith("qwen3") else "deepseek_r1"))
        if told := without_masks(masked(template_options(self.trained), "template_options")):
            options.append(("--default-chat-template-kwargs", json.dumps(told)))
        lines = ['exec vllm serve "$(cd -- "$(dirname -- "$0")" && pwd)"', *map(shlex.join, options), '"$@"']
        return (
            "#!/bin/sh\n# Serves the model in this folder. Any arguments go to vLLM.\n" + " \\\n  ".join(lines) + "\n"
        )

    def harbor_job(self) -> str:
        """It names no tasks, which `harbor run` takes from --path or --dataset."""
        limits = {"max_input_tokens": self.context_tokens, "max_output_tokens": self.reply_tokens}
        kwargs = {
            "api_base": f"http://127.0.0.1:{_PORT}/v1",
            "parser_name": "xml" if self.trained.protocol == "terminus-2-xml" else "json",
            "temperature": self.sampling.temperature,
            "max_turns": self._limit("max_turns"),
            "enable_summarize": self.trained.summarise,
            "interleaved_thinking": self.trained.thinking == "keep",
            "record_terminal_session": False,
            "model_info": limits | {"input_cost_per_token": 0, "output_cost_per_token": 0},
            "llm_call_kwargs": {"max_tokens": self.reply_tokens, "top_p": self.sampling.top_p},
        }
        agent = {"name": "terminus-2", "model_name": f"hosted_vllm/{self.name}", "kwargs": kwargs}
        other = "" if self.speaks_terminus else "# This model was NOT trained on Terminus-2; see README.md.\n"
        return other + yaml.safe_dump({"agents": [agent]}, sort_keys=False)

    def _limit(self, key: str) -> int:
        """Another protocol's limits may not hold one reply of Terminus-2's, so they are raised to the defaults."""
        return max(getattr(self.trained, key), 0 if self.speaks_terminus else getattr(RolloutConfig(), key))
