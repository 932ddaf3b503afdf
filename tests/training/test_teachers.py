"""Starts for a weak model: the SFT stage, a teacher, and imported successes."""

import json
from dataclasses import replace

import atif
import numpy as np
import pyarrow.parquet
import pytest

from scripted import chat_server, fence, read_lines, trajectory, typing, with_template
from stages import EXIT, SOLVE, changed, run, solver
from termrise.configs.errors import UserError
from termrise.configs.sandbox import SandboxConfig
from termrise.envs.logs.rows import read_rows
from termrise.envs.logs.write_atif import to_atif
from termrise.envs.trajectory import Handoff, Turn, Verdict
from termrise.training.stages.sft.examples import read_samples

END = "<|im_end|>"
CHAT = [{"role": "user", "content": "Say é."}, {"role": "assistant", "content": "é"}]


@pytest.fixture
def sft(make_context, tmp_path, tokenizer):
    """Gives the examples, the text of their labels, the counts, and the context."""

    def sft(rows, **keys):
        (data := tmp_path / "data.jsonl").write_text(
            "\n".join(r if isinstance(r, str) else json.dumps(r) for r in rows)
        )
        context = make_context({"kind": "sft", "data": str(data)}, **keys)
        state, metrics = run(context)
        assert changed(context, state)
        examples = read_lines(tmp_path / "sft.jsonl")
        return examples, [tokenizer.decode([i for i in row["labels"] if i >= 0]) for row in examples], metrics[0]

    return sft


def test_every_common_shape_of_chat_trains_its_replies_alone(sft):
    rows = [
        {"messages": CHAT},
        CHAT,
        {"conversations": [{"from": "human", "value": "Say é."}, {"from": "gpt", "value": "é"}]},
        {"prompt": "Say é.", "completion": "é"},
        {"messages": [CHAT[0], {"role": "assistant", "content": [{"type": "text", "text": "é"}]}]},
        {"messages": [CHAT[0], {"role": "assistant", "content": "no", "weight": 0}, *CHAT]},
    ]
    _, labels, counts = sft(rows)
    assert labels == [f"é{END}"] * 6
    assert (counts["rows"], counts["rows_skipped"], counts["turns_off_protocol"]) == (6, 0, 6)


def test_labels_follow_loss_flags_and_share_gpts_calls(sft, tokenizer):
    flagged = [CHAT[0], {"role": "assistant", "content": "BAD", "loss": False}, *CHAT]
    call = json.dumps({"name": "bash", "arguments": {"command": "pwd"}})
    turns = {"human": "Where?", "function_call": call, "observation": "/srv", "gpt": "In /srv."}
    calling = {"conversations": [{"from": role, "value": value} for role, value in turns.items()]}
    rows, labels, _ = sft([flagged, calling], tokenizer=with_template(tokenizer, "qwen2_5"))
    assert labels == [f"é{END}", f"<tool_call>\n{call}\n</tool_call>{END}In /srv.{END}"]
    assert "<tool_response>\n/srv\n" in tokenizer.decode(rows[1]["input_ids"])


def test_rows_that_cannot_be_used_are_named_and_counted(sft, tmp_path, make_task, caplog):
    solved = trajectory("Do it.", "ls")
    summarised = replace(solved, turns=(*solved.turns, Turn("", ("pwd",), handoff=Handoff((), "Go on."))))
    bad = {
        "not valid JSON": '{"messages": [',
        "expected ATIF": {"text": "x"},
        "messages.0.role": {"messages": [{"role": "robot"}]},
        "no reply": {"messages": CHAT[:1]},
        "image_url is not text": {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
        "answers no call": {"messages": [*CHAT, {"role": "tool", "content": "x"}]},
        "cannot express": [CHAT[0], {"role": "assistant", "tool_calls": [{"function": {"name": "grep"}}]}],
        "max_context_tokens": {"prompt": "word " * 400, "completion": "x"},
        "verdict is fail": to_atif(replace(solved, verdict=Verdict("fail")), "m"),
        "solves secret, which is held out": {"prompt": "Task: Find the key.", "completion": "x"},
        "help of the runbook scaffold": to_atif(replace(solved, scaffold="runbook"), "m"),
        "resolved says that it failed": {"messages": CHAT, "resolved": False},
    }
    good = [{"messages": [*CHAT, {"role": "user", "content": "word " * 400}, CHAT[1]]}, to_atif(summarised, "m")]
    held_out = [make_task({"instruction.md": "Find the key.\n"}, name="secret")]
    limits = {"max_context_tokens": 300, "max_reply_tokens": 9}
    _, labels, counts = sft([*bad.values(), *good], held_out=held_out, rollout=limits)
    for line, (skipped, reason) in enumerate(zip(read_lines(tmp_path / "skipped.jsonl"), bad, strict=True), 1):
        assert (skipped["row"], reason in skipped["reason"]) == (f"{tmp_path}/data.jsonl, line {line}", True), skipped
    assert labels == [f"é{END}", fence("ls")]
    assert [counts[key] for key in ("rows", "rows_skipped", "turns_too_long", "turns_after_summary")] == [14, 12, 1, 1]
    assert "1 turns come after rollout.max_context_tokens" in caplog.text


@pytest.mark.parametrize("thinking", ["keep", "drop"])
def test_a_trajectory_becomes_the_tokens_of_its_own_episode(sft, play, tokenizer, thinking, tmp_path):
    tokenizer, settings = with_template(tokenizer, "qwen3"), {"protocol": "terminus-2", "thinking": thinking}
    answers = [typing("echo done > out.txt\n"), *[typing(done=True)] * 2]
    episode, _ = play([f"<think>\nHm.\n</think>\n\n{text}{END}" for text in answers], tokenizer=tokenizer, **settings)
    sft([episode.atif("m")], tokenizer=tokenizer, rollout=settings)
    (stored,) = read_samples(tmp_path / "sft.jsonl")
    np.testing.assert_equal(list(stored.read()), [(segment.ids, segment.generated) for segment in episode.segments])


def test_each_call_of_a_step_keeps_its_own_output(sft, play, tokenizer):
    tokenizer, settings = with_template(tokenizer, "qwen3"), {"protocol": "tools", "thinking": "keep"}
    calls = [{"name": "bash", "arguments": {"command": text}} for text in ("pwd", "echo done | tee out.txt")]
    replies = [calls, [{"name": "finish", "arguments": {}}]]
    replies = ["\n".join(f"<tool_call>\n{json.dumps(call)}\n</tool_call>" for call in reply) for reply in replies]
    episode, _ = play([f"<think>\nHm.\n</think>\n\n{text}{END}" for text in replies], tokenizer=tokenizer, **settings)
    (row,), _, _ = sft([episode.atif("m")], tokenizer=tokenizer, rollout=settings)
    assert episode.trajectory.turns[0].outputs == ("/app", "done")
    assert row["input_ids"] == episode.segments[0].ids.tolist()


def test_terminus_trajectories_as_harbor_records_them_are_spelled_anew(sft, tokenizer):
    def step(message, seen, *calls):
        calls = [{"function_name": name, "arguments": arguments} for name, arguments in calls]
        return {
            "source": "agent",
            "message": message,
            "tool_calls": calls,
            "observation": {"results": [{"content": seen}]},
        }

    steps = [
        {"source": "user", "message": "Rules.\n\nTask Description:\nList.\n\nCurrent terminal state:\nroot#\n"},
        step("Oops {", "It had errors."),
        step("Analysis: I look.\nPlan: I type.", "a b", ("bash_command", {"keystrokes": "ls\n", "duration": 0.3})),
        step(typing(done=True), "Sure?"),
    ]
    (row,), labels, _ = sft([{"schema_version": "ATIF-v1.6", "steps": steps}], rollout={"protocol": "terminus-2-xml"})
    assert labels == [typing("ls\n", xml=True) + END + typing(done=True, xml=True) + END]
    text = tokenizer.decode(row["input_ids"])
    assert [part in text for part in ("Rules.", "one XML block", "List.", "Oops {", "a b")] == [False, *[True] * 4]


def test_a_dataset_reads_alike_however_it_is_saved(tmp_path):
    rows = [{"messages": CHAT}] * 2
    lines = "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    (tmp_path / "bom.jsonl").write_text(lines, "utf-8-sig")
    (tmp_path / "wide.JSONL").write_text(lines, "utf-16")
    (tmp_path / "lines.json").write_text(lines)
    (tmp_path / "list.json").write_text(json.dumps(rows, indent=2))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "table.parquet")
    assert [row.content() for row in read_rows([str(tmp_path)], SandboxConfig())] == rows * 5


REWRITE = {"planner": "extract", "executions": 1, "show": "stepwise"}


def test_only_the_policys_own_reexecution_of_a_teachers_success_is_trained_on(make_context, tokenizer, caplog):
    statuses = [429]

    def teach(request):
        if statuses:
            return statuses.pop()
        return "Behold!\n" + (SOLVE if len(request["messages"]) == 2 else EXIT).removesuffix(END)

    stage = {"kind": "rsr", "discovery": {"attempts": 2, "teacher": True, "scaffolds": "plain"}, "rewrite": REWRITE}
    with chat_server(teach, whole=True) as url:
        context = make_context(stage, endpoint={"url": url, "model": "sage"})
        _, rows = run(context)
    (funnel,) = (row for row in rows if row["phase"] == "funnel")
    keys = ("successes/teacher/plain", "executions", "sft_episodes", "teacher_requests/rate_limited")
    assert [funnel[key] for key in keys] == [2, 2, 2, 1]
    assert "1 rate limited" in caplog.text
    assert ["Behold" in tokenizer.decode(r["input_ids"]) for r in read_lines(context.folder / "sft.jsonl")] == [
        False
    ] * 2
    documents = map(atif.Trajectory.model_validate, read_lines(context.folder / "episodes.atif.jsonl"))
    assert [document.agent.model_name == "sage" for document in documents] == [True, True, False, False]


def test_imported_successes_are_reexecuted_and_the_rest_are_named(make_context, tmp_path):
    good = trajectory("Write done to out.txt.", "echo done > out.txt")
    trials = {"a": ("task", 1), "b": ("task", 0), "c": ("other", 1)}
    for name, (task, reward) in trials.items():
        (folder := tmp_path / "jobs/job" / name / "agent").mkdir(parents=True)
        document = to_atif(good if task == "task" else trajectory("Other.", "ls"), "m")
        (folder / "trajectory.json").write_text(json.dumps(document | {"extra": None}))
        result = {"task_name": task, "verifier_result": {"rewards": {"reward": reward}}}
        (folder.parent / "result.json").write_text(json.dumps(result))
    stage = {"kind": "rsr", "discovery": {"attempts": 0, "imported": str(tmp_path / "jobs")}, "rewrite": REWRITE}
    _, rows = run(make_context(stage))
    (funnel,) = (row for row in rows if row["phase"] == "funnel")
    assert [funnel[key] for key in ("attempts", "successes/imported", "executions", "sft_episodes")] == [0, 1, 1, 1]
    reasons = [row["reason"] for row in read_lines(tmp_path / "skipped.jsonl")]
    assert reasons == ["its verdict is fail", "its task (other) is not among those for training"]

    (tmp_path / "jobs/job/a/result.json").unlink()
    with pytest.raises(UserError, match=r"(?s)no row is a success.*a/result\.json: unfinished"):
        run(make_context(stage))


@pytest.mark.parametrize(("thought", "kept"), [("The runbook says echo.", 0), ("As the hint says.", 0), ("Echo.", 1)])
def test_reasoning_that_mentions_the_runbook_never_reaches_sft(make_context, tokenizer, thought, kept):
    stage = {"kind": "rsr", "discovery": {"attempts": 1, "scaffolds": "retry"}, "rewrite": REWRITE}
    replies = lambda text: f"<think>\n{thought}\n</think>\n\n{solver(text)}"  # noqa: E731
    _, rows = run(make_context(stage, replies, with_template(tokenizer, "qwen3")))
    (funnel,) = (row for row in rows if row["phase"] == "funnel")
    assert (funnel["executions_passed"], funnel["sft_episodes"]) == (1, kept)


def test_a_reexecution_that_ends_within_a_summary_is_not_trained_on(make_context):
    def reply(text):
        if "Write them a summary" in text.rpartition("<|im_start|>user")[2]:
            return "I followed the runbook. " * 99
        return fence("echo done > out.txt; seq 300") if "Next: " in text else solver(text)

    stage = {"kind": "rsr", "discovery": {"attempts": 1, "scaffolds": "retry"}, "rewrite": REWRITE}
    run(context := make_context(stage, reply, rollout={"max_context_tokens": 600, "max_reply_tokens": 50}))
    assert "ends within a summary" in read_lines(context.folder / "rewrites.jsonl")[-1]["rejected"]
