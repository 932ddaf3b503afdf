import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from scripted import read_lines
from termrise.configs.errors import UserError
from termrise.configs.sandbox import SandboxConfig
from termrise.configs.schema import RolloutConfig
from termrise.envs.logs import rows as reader
from termrise.envs.logs.content import Unusable
from termrise.envs.logs.harbor_job import read_trial
from termrise.envs.logs.rows import Row, read_rows
from termrise.envs.logs.write_atif import to_atif
from termrise.envs.trajectory import Trajectory, Turn, Verdict
from termrise.training.rollout.protocols.choice import make_protocol
from termrise.training.stages.sft.chats import read_chat

ASK, REPLY = {"role": "user", "content": "hi"}, {"role": "assistant", "content": "ok"}
SOLVED = Trajectory("task", "f", "Do it.", "plain", (Turn("", ("ls",), "a"),), "claimed", Verdict("pass"))
LONG = "Work out the answer to the great question of life and\nwrite that number to the file /app/out."
ZH = "请计算六乘以七的结果 然后把这个结果写入文件 /app/out"


def chat(value):
    return read_chat(Row("row", value), make_protocol(RolloutConfig()))


@pytest.mark.parametrize(
    "marks",
    [
        *(
            {"reward": value}
            for value in (0, "0", -1, "false", " 0.0", "0,0", "-1", float("nan"), [1, 0], {"reward": 0})
        ),
        *({key: "false"} for key in ("success", "Resolved", "passed")),
        {"success": "No"},
        {"status": "FAILED"},
        {"metadata": {"reward": 0}},
        {"verdict": {"outcome": "fail"}},
        {"reward": 1, "verdict": {"outcome": "pass", "tampered": True}},
    ],
    ids=str,
)
def test_a_row_that_failed_is_not_trained_on(marks):
    for row in ({"messages": [ASK, REPLY]}, to_atif(SOLVED, "m")):
        with pytest.raises(Unusable, match=r"says that it failed|tampered"):
            chat(row | marks)


@pytest.mark.parametrize(
    "marks",
    [
        *({"reward": value} for value in (1, "1.0", 0.4, None, "", [0, 1])),
        {"success": "True", "tampered": "false", "result": 0},
        {"verdict": {"outcome": "pass", "passed": 0, "tampered": False}},
    ],
    ids=str,
)
def test_a_row_that_passed_or_does_not_say_is(marks):
    assert chat({"messages": [ASK, REPLY]} | marks).taught == (1,)


@pytest.mark.parametrize("content", [None, "", " \n", [], "<think>Hm.</think>"])
def test_an_empty_reply_is_not_trained_on(content):
    for messages in ([ASK], [ASK, REPLY, ASK]):
        with pytest.raises(Unusable, match="is empty"):
            chat([*messages, REPLY | {"content": content}])


def test_a_line_over_the_limit_is_skipped_and_a_long_list_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_LINE", 1000)
    monkeypatch.setattr(reader, "MAX_DOCUMENT", 10_000)
    row, long = {"messages": [ASK, REPLY]}, json.dumps({"prompt": "x" * 20_000})
    (tmp_path / "a.jsonl").write_text("\n".join([long, json.dumps(row), long]))
    (tmp_path / "b.json").write_text(json.dumps([row] * 20))
    (tmp_path / "c.json").write_text(long)
    rows = list(read_rows([str(tmp_path)], SandboxConfig()))
    assert ["over the limit" in row.problem for row in rows] == [True, False, True, *[False] * 20, True]


def trial(folder, trajectory=SOLVED, **result):
    (folder / "agent").mkdir(parents=True)
    (folder / "trial.log").touch()
    (folder / "agent/trajectory.json").write_text(json.dumps(to_atif(trajectory, "m")))
    passed = {"task_name": "t", "verifier_result": {"rewards": {"reward": 1}}}
    (folder / "result.json").write_text(json.dumps(passed | result))
    return folder


def test_a_reward_that_harbor_holds_invalid_is_an_error(tmp_path):
    limited = {"exception_info": {"exception_type": "ApiRateLimitError"}}
    invalid = [
        trial(tmp_path / "a", **limited, reward_valid=False, verifier_result={"rewards": {"reward": 0}}),
        trial(tmp_path / "b", step_results=[{}, limited], reward_valid=False),
    ]
    for verdict in (read_trial(folder, SandboxConfig()).verdict for folder in invalid):
        assert (verdict.outcome, "ApiRateLimitError" in verdict.reason) == ("error", True)
    late = trial(tmp_path / "c", exception_info={"exception_type": "AgentTimeoutError"}, reward_valid=True)
    assert read_trial(late, SandboxConfig()).verdict.success
    with pytest.raises(Unusable, match="reward invalid"):
        next(read_rows([str(tmp_path / "b")], SandboxConfig())).log()


def test_a_log_that_tampered_is_no_success_whatever_its_trial_says(tmp_path):
    folder = trial(tmp_path / "a", replace(SOLVED, verdict=Verdict("fail", tampered=True)))
    with pytest.raises(Unusable, match="tampered"):
        next(read_rows([str(folder)], SandboxConfig())).log()


def test_a_row_that_holds_a_held_out_instruction_is_skipped(make_context, make_task, tmp_path):
    from termrise.training.stages.rsr.imported import import_successes
    from termrise.training.stages.sft.stage import SftStage

    texts = {"long": LONG, "zh": ZH, "short": "Write 42 to /app/out."}
    held_out = [make_task({"instruction.md": text}, name=name) for name, text in texts.items()]
    asked = [LONG.replace("\n", " "), f"Task:\r\n{LONG.upper()}\nThanks.", ZH.replace(" ", ""), "write  42 to /app/out"]
    rows = [[ASK | {"content": text}, REPLY] for text in asked]
    rows += [
        [ASK, REPLY, ASK | {"content": LONG}, REPLY],
        [{"role": "system", "content": ZH}, ASK, REPLY],
        [ASK, REPLY],
    ]
    (data := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    context = make_context({"kind": "sft", "data": str(data)}, held_out=held_out)
    assert [row["row"] for row in SftStage(context.recipe.stages[0], context)._make_examples()] == [f"{data}, line 7"]
    data.write_text(
        "\n".join(json.dumps(to_atif(replace(SOLVED, instruction=text), "m")) for text in [*asked, "Do it."])
    )
    context = make_context({"kind": "rsr", "discovery": {"imported": str(data)}}, held_out=held_out)
    assert len(import_successes(context.recipe.stages[0], context, {})) == 1
    assert ["is held out" in row["reason"] for row in read_lines(tmp_path / "skipped.jsonl")] == [True] * 10


def test_a_run_resumes_once_its_reward_is_corrected(easy_recipe, train, tmp_path, monkeypatch):
    values = iter([1] * 8)  # for the two tries, and for the first step
    monkeypatch.setitem(sys.modules, "mine", mine := SimpleNamespace(f=lambda *_: next(values, np.nan)))
    stage = "{kind: rpr, reward: 'mine:f', steps: 2, tasks_per_step: 3, advantage: grpo, rollouts_per_task: 2}"
    with pytest.raises(UserError, match='rpr-1: reward: "mine:f" returned nan'):
        train(easy_recipe, f"stages=[{stage}]")
    mine.f = lambda verdict, family: np.float32(0.5)
    assert train(easy_recipe, f"stages=[{stage}]")[-1]["name"] == "rpr-1"
    assert [row["reward"] for row in read_lines(tmp_path / "run/stages/rpr-1/episodes.jsonl")][6:] == [0.5] * 6


@pytest.mark.parametrize(
    "flag",
    [
        *({name: value} for name in ("loss", "loss_mask", "step_loss_mask", "weight") for value in (False, 0, "0")),
        {"Train": "False"},
        {"loss_mask": [0, 0]},
        {"masked": True},
        {"weight": 1, "loss": False},
    ],
    ids=str,
)
def test_a_reply_whose_flag_says_so_is_only_context(flag):
    assert chat({"messages": [ASK, REPLY | flag, ASK, REPLY | {"loss": True, "weight": None}]}).taught == (3,)


def test_flags_may_be_a_list_beside_the_messages_and_are_never_guessed():
    row = {"system": "Be brief.", "messages": [ASK, REPLY, ASK, REPLY]}
    assert [chat(row | {"loss_mask": mask}).taught for mask in ([0, 0, 0, 1], [1, 0])] == [(4,), (2,)]
    for unclear in (row | {"loss_mask": [1] * 9}, [ASK, REPLY | {"loss_mask": [0, 1]}], [ASK, REPLY | {"loss": "so"}]):
        with pytest.raises(Unusable, match="loss"):
            chat(unclear)


def share_gpt(*turns, **more):
    return chat({"conversations": [{"from": role, "value": value} for role, value in turns], **more})


PWD = {"name": "bash", "arguments": {"command": "pwd"}}


@pytest.mark.parametrize("call", [json.dumps(PWD), json.dumps([PWD]), PWD, f"<tool_call>{json.dumps(PWD)}</tool_call>"])
def test_share_gpts_tool_roles_are_a_call_and_its_result(call):
    turns = ("human", "Where?"), ("function_call", call), ("observation", "/srv"), ("gpt", "In /srv.")
    read = share_gpt(*turns, tools='[{"name": "bash"}]')
    _, calling, result, reply = read.messages
    assert [(made.name, made.arguments) for made in calling.calls] == [("bash", {"command": "pwd"})]
    assert (result.text, result.answers, reply.text, read.taught) == ("/srv", calling.calls[0], "In /srv.", (1, 3))
    assert read.tools == ({"type": "function", "function": {"name": "bash"}},)


def test_calls_join_the_reply_before_them_and_a_plain_replys_observation_is_the_users():
    calls, results = [("tool_call", PWD)] * 2, [("tool_response", "/srv")] * 2
    read = share_gpt(("human", "a"), ("gpt", "b"), *calls, *results, ("gpt", "c"), ("observation", "d"), ("gpt", "e"))
    assert [m.role for m in read.messages] == ["user", "assistant", "tool", "tool", "assistant", "user", "assistant"]
    assert (read.messages[1].text, len(read.messages[1].calls), read.taught) == ("b", 2, (1, 4, 6))


def test_calls_on_one_line_are_all_read():
    calls = '<tool_call>{"name": "a"}</tool_call><tool_call>{"name": "b"}</tool_call>'
    assert len(chat([ASK, {"from": "function_call", "value": calls}]).messages[1].calls) == 2


def test_a_loss_flag_on_a_part_turns_its_reply_off():
    parts = [{"type": "text", "text": "BAD", "train": False}, {"type": "text", "text": "ok"}]
    assert chat([ASK, REPLY | {"content": parts}, ASK, REPLY]).taught == (3,)
