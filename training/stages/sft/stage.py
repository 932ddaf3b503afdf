"""The SFT stage: a start for a weak model, from a dataset or from the tasks' reference solutions."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import jinja2
import numpy as np

from ....configs.errors import UserError
from ....configs.stages import SftStageConfig
from ....envs.logs.content import Unusable
from ....envs.logs.rows import Row, Tally, read_rows
from ...rollout.episode import Segment, Span
from ...rollout.messages import Reply
from ...rollout.transcript import Transcript
from ...stage import StageContext, State
from .chats import SftChat, read_chat
from .examples import examples_of, rows_of
from .references import play_references
from .trainer import fine_tune

_log = logging.getLogger(__name__)
_MOST_CHARACTERS_A_TOKEN = 100
_WARNINGS = {
    "turns_too_long": "turns come after rollout.max_context_tokens is reached, and are left out",
    "turns_after_summary": "turns come after a summary, and are left out",
    "turns_off_protocol": "replies are trained on although rollout.protocol would call them malformed",
}


class SftStage:
    Config = SftStageConfig

    def __init__(self, config: SftStageConfig, context: StageContext) -> None:
        self._config, self._context, self._tally = config, context, Tally()
        self._tally.counts.update(dict.fromkeys(("turns", *_WARNINGS), 0))
        self._held_out = {task.name: task for task in context.evaluator.held_out}

    def run(self, state: State) -> State:
        return fine_tune(state, self._config, self._context, self._make_examples)

    def _make_examples(self) -> Iterator[dict[str, Any]]:
        config, context = self._config, self._context
        if config.references:
            episodes = play_references(config.references_per_family, context)
            yield from examples_of(episodes if context.hardware.ranks.is_main_process else ())
        if config.data:
            yield from self._from_data()

    def _from_data(self) -> Iterator[dict[str, Any]]:
        context, tally = self._context, self._tally
        for rows in tally.usable(read_rows(self._config.data, context.recipe.sandbox), self._examples):
            yield from rows
        context.recorder.report_rows(tally, "data")
        if not tally.counts["turns"]:
            raise UserError(f"{context.name}: data: none of {tally.counts['rows']} rows can be used{tally.first()}")
        for name, text in _WARNINGS.items():
            if tally.counts[name]:
                _log.warning("%s: %d %s", context.name, tally.counts[name], text)

    def _examples(self, row: Row) -> Iterator[dict[str, Any]]:
        chat = read_chat(row, self._context.rollouts.protocol)
        if task := self._held_out.get(chat.task) or self._context.evaluator.overlap.asked_in(chat.asked):
            raise Unusable(f"it solves {task.name}, which is held out")
        segments = self._segments(chat)
        self._context.recorder.note_chat(chat.asked)
        return rows_of(segments, row=row.where)

    def _segments(self, chat: SftChat) -> Sequence[Segment]:
        """Each reply follows the context that it would have in an episode."""
        rollouts = self._context.rollouts
        template, limit = rollouts.policy.template, rollouts.policy.max_context_tokens
        transcript, counts = Transcript(template), Counter(turns_after_summary=chat.after_summary)
        for done, index in enumerate(chat.taught):
            try:
                rendered = template.render(chat.messages[:index], chat.tools)
                written = template.written(chat.messages[: index + 1], chat.tools)
            except (jinja2.TemplateError, TypeError) as error:
                raise Unusable(f"the chat template refuses it: {error}") from error
            message = chat.messages[index]
            if written is None or not all(call.name in written for call in message.calls):
                raise Unusable(f"the chat template cannot express message {index}")
            if sum(len(each.text) for each in chat.messages[index - 1 : index + 1]) > limit * _MOST_CHARACTERS_A_TOKEN:
                counts["turns_too_long"] = len(chat.taught) - done  # tokenising it could take gigabytes
                break
            context = transcript.context(rendered)
            ids = np.concatenate(
                [*(span.ids for span in template.encode(written, "reply")), [template.end_of(message)]]
            )
            if sum(len(span.ids) for span in context) + len(ids) > limit:
                counts["turns_too_long"] = len(chat.taught) - done
                break
            transcript.add(rendered, context, [Span("reply", ids.astype(np.int32))])
            reply, in_harness = Reply(message.text, calls=message.calls), self._context.recipe.rollout.harness
            malformed = not in_harness and rollouts.protocol.parse(reply).complaint
            counts.update(turns=1, turns_off_protocol=int(bool(malformed)))
        if not transcript.segments:
            raise Unusable(f"its first reply ends after {limit} tokens; raise rollout.max_context_tokens")
        self._tally.counts.update(counts)
        return transcript.segments
