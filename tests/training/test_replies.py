"""Replies as real models write them: nothing is dropped silently, and nothing incomplete runs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scripted import fence, typing
from termrise.configs.schema import RolloutConfig
from termrise.envs.trajectory import Turn
from termrise.training.rollout.messages import Reply, ToolCall
from termrise.training.rollout.protocols.choice import make_protocol

SOLVE, END = "echo done > out.txt", "<|im_end|>"


def parse(text, cut=False, calls=(), **keys):
    return make_protocol(RolloutConfig(**keys)).parse(Reply(text, cut, calls=calls))


@pytest.mark.parametrize(
    "script",
    [
        "cat > doc.md <<'EOF'\n```\nx\n```\nEOF\nls",
        'cat <<-"E F" >a\n\t```bash\n\tit\'s\n```\n\tE F',
        "cat <<A <<\\B\n```\nA\n```\nB",
        "echo '# Title\n```\ncode\n```' > README.md",
        'git commit -m "$(cat <<\'E\'\n5" wide\n```\nE\n)"',
        'echo $((1 << 2)) "a << b" <<< c # it\'s <<not',
        "echo $'it\\'s' ${#x} $#",
        "echo it's",
        "test -e a || exit 1",
        "ls | sort | uniq || exit 1",
        "ls | exit",
        "if false; then\nexit\nfi",
        "cat > a.sh <<E\nexit\nE",
        "echo exit # then; exit",
    ],
)
def test_a_script_arrives_whole(script):
    action = parse(f"I will.\n```bash\n{script}\n```\nThat's all.")
    assert (action.commands, action.claim, action.warning) == ((script,), False, "")


@pytest.mark.parametrize(
    ("reply", "commands", "told"),
    [
        ("I will look.\n```bash\nls\npwd\n```\nThen:\n```Shell\nrm x\n```", ("ls\npwd", "rm x"), False),
        ("````sh\ncat > a <<E\n```\nE\n````", ("cat > a <<E\n```\nE",), False),
        ("```\r\nls\r\npwd\r\n```\r\n", ("ls\npwd",), False),
        ("1. Write:\n   ```bash\n   cat <<E\n    a\n   E\n   ```", ("cat <<E\n a\nE",), False),
        ("  ```bash\n  ls\n  ```\nThen:\n```bash\ncat <<E\n  a\nE\n```", ("ls", "cat <<E\n  a\nE"), False),
        (" ```bash\ncat <<E\n  a\nE\n```", ("cat <<E\n  a\nE",), False),
        ("  ```bash\n  cat <<E\na\n  b\nE\n  ```", ("cat <<E\na\n  b\nE",), False),
        ("I look: ```bash\nls```", ("ls",), False),
        ("~~~ bash title=a\nls\n~~~", ("ls",), False),
        ("It gave:\n```\nrm x\n```\n```bash\nls\n```", ("ls",), True),
        ("```python\nprint(1)\n```\n```bash\nls\n```", ("ls",), True),
        ("```\nls\n```\n```\npwd\n```", ("ls",), True),
        ("```python\nprint(1)\n```\nThat is all.", (), True),
        ("ls", (), True),
        ("```bash\nrm -rv /app/", (), True),
        ("```bash\ncat > a <<E\nx\n```", (), True),
        ("```bash\nls\n```bash\npwd\n```", (), True),
    ],
)
def test_each_block_runs_or_the_model_is_told(reply, commands, told):
    action = parse(reply)
    assert (action.commands, action.claim, bool(action.complaint or action.warning)) == (commands, False, told)


@pytest.mark.parametrize(
    ("script", "commands"),
    [
        ("exit", ()),
        ("ls\nexit", ("ls",)),
        ("echo é; exit 0 # done", ("echo é",)),
        ("sleep 9 &\nexit", ("sleep 9 &",)),
        ("cat > a <<E\nx\nE\n\nexit;", ("cat > a <<E\nx\nE",)),
        ("ls | sort | uniq && exit", ("ls | sort | uniq",)),
        ("ls | sort | uniq > b && pwd && exit", ("ls | sort | uniq > b && pwd",)),
        ("cd a && ls > b && exit", ("cd a && ls > b",)),
    ],
)
def test_a_final_exit_is_a_claim(script, commands):
    call = ToolCall("bash", {"command": script})
    for action in (parse(f"```bash\n{script}\n```"), parse("", calls=(call,), protocol="tools")):
        assert (action.commands, action.claim) == (commands, True)
    spelled = parse(make_protocol(RolloutConfig()).spell(Turn("", commands, claim=True)).text)
    assert (spelled.commands, spelled.claim) == (commands, True)


@pytest.mark.parametrize(
    ("protocol", "whole"),
    [
        ("bash", "```bash\ncat <<E\n```\nE\necho '\n```\n'\n```"),
        ("terminus-2", typing("ls\n", "pwd\n")),
        ("terminus-2-xml", typing("ls\n", "pwd\n", xml=True)),
    ],
)
def test_a_reply_that_is_cut_runs_only_if_the_cut_is_in_its_prose(protocol, whole):
    assert not any(parse(whole[:end], True, protocol=protocol).commands for end in range(len(whole)))
    assert (
        parse(f"{whole}\nThis wi", True, protocol=protocol).commands == parse(whole, protocol=protocol).commands != ()
    )
    assert "too long" in parse(f"{whole}\n{whole[:14]}", True, protocol=protocol).complaint


def test_one_line_needs_no_closing_fence_but_must_not_be_cut():
    assert parse("```bash\nls", one_line=True).commands == ("ls",)
    assert "too long" in parse("```bash\nrm -r /app/```", True, one_line=True).complaint


@pytest.mark.parametrize("lost", ["</keystrokes>", "</commands>"])
def test_keystrokes_in_broken_xml_are_not_lost_silently(lost):
    assert parse(typing("ls\n", "pwd\n", done=True, xml=True).replace(lost, "", 1), protocol="terminus-2-xml").complaint


@pytest.mark.parametrize(
    "replies",
    [
        [fence(f"cat > doc.md <<'EOF'\n```\nx\n```\nEOF\n[ $(wc -l < doc.md) = 3 ] && {SOLVE}"), fence("exit")],
        [f"```bash\nmkdir a; cd a\n```\n{fence('echo done > ../out.txt')}", fence("exit")],
        [fence(f"{SOLVE}\nexit")],
        [fence("false && exit"), fence(f"{SOLVE} && exit")],
        [fence(SOLVE).replace(END, "\nThis writes" + " and so on" * 99), fence("exit")],
    ],
    ids=["heredoc", "two blocks", "exit", "and exit", "cut prose"],
)
def test_a_real_models_habits_solve_the_task(play, replies):
    trajectory = play(replies, max_reply_tokens=96)[0].trajectory
    assert (trajectory.verdict.outcome, trajectory.stop, len(trajectory.turns)) == ("pass", "claimed", len(replies))


@given(st.lists(st.sampled_from(["```", "bash", "exit", "<<E", "E", "&&", *"\n '\"()#;x\0\ud800"])).map("".join))
def test_any_reply_acts_or_is_complained_of(text):
    for action in (parse(text), parse(f"```bash\n{text}\n```")):
        assert bool(action.commands or action.claim) != bool(action.complaint)
