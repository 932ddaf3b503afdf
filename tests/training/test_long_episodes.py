"""What is stored of an episode grows with its turns and not with their square, and comes back whole."""

import json
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from scripted import episode
from termrise.envs.storage import append_records
from termrise.training.rollout.episode import Episode
from termrise.training.stages.sft.examples import ExampleFile, example, examples_of, without_repeats

TOKENS = st.lists(st.integers(1, 2), min_size=1, max_size=6)


def of_segments(conversations):
    return replace(episode([1]), segments=tuple(episode(*parts).segments[0] for parts in conversations))


def spans(played):
    return [[(span.kind, span.ids.tolist()) for span in segment.spans] for segment in played.segments]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.lists(TOKENS, min_size=2, max_size=4), min_size=1, max_size=5), st.randoms())
def test_segments_come_back_whole_from_the_record_and_the_sft_file(tmp_path_factory, conversations, rng):
    played, path = of_segments(conversations), tmp_path_factory.mktemp("sft") / "sft.jsonl"
    assert spans(Episode.from_record(json.loads(json.dumps(played.record())))) == spans(played)
    pairs = list(zip(examples_of([played] * 2), played.segments * 2, strict=True))
    pairs = rng.sample(pairs, rng.randint(1, len(pairs)))  # as a stage of the user's may filter and shuffle them
    append_records(path, without_repeats(row for row, _ in pairs))
    stored = ExampleFile(path)
    assert [stored[index] for index in range(len(stored))] == [example(segment) for _, segment in pairs]


def test_a_context_that_is_rewritten_every_turn_is_stored_once():
    played = of_segments([[list(range(10 * turn)), [999, 10 * turn]] for turn in range(1, 51)])
    assert sum(len(span["ids"]) for segment in played.record()["segments"] for span in segment) == 500 + 2 * 50
    assert sum(len(row["input_ids"]) for row in without_repeats(examples_of([played]))) == 500 + 2 * 50
