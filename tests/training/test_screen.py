from dataclasses import replace

import pytest

from scripted import trajectory
from termrise.envs.trajectory import Turn
from termrise.training.stages.rsr.audit import audit_by_rule
from termrise.training.stages.rsr.runbook import extract_runbook, parse_runbook
from termrise.training.stages.rsr.screen import screen_by_rule

TASK = "note.txt holds a password and a port. Write both to out.txt."
LOOK = ("cat note.txt", "The password is walrus, on port 8472")
SOURCE = trajectory(TASK, ("jq . note.txt", "bash: jq: command not found", True), LOOK, "echo walrus 8472 > out.txt")
RUNBOOK = extract_runbook(SOURCE)


@pytest.mark.parametrize(
    ("command", "milestone"),
    [
        ("cp a.txt ./dir/b-2.txt", "cp FILE FILE"),
        ("chmod u+x run.sh", "chmod u+x FILE"),
        ("head -n 3 a.log | sort -r >> out", "head -n NUMBER FILE | sort -r >> FILE"),
        ("git add a.md && git commit -m 'fix; it'", "git add FILE && git commit -m 'WORD; WORD'"),
        ("sed -i 's/ehco/echo/' a.sh 2>/dev/null", "sed -i 's/WORD/WORD/' FILE 2>/dev/null"),
        ("cat > a.py <<'END'\nprint(42)\nEND", "cat > FILE <<'END'"),
        ("ls", "ls"),
    ],
)
def test_extraction_keeps_the_method_and_hides_the_values(command, milestone):
    source = trajectory("Do it.", ("oops", "", True), command, command)
    assert extract_runbook(source).milestones == (milestone,)
    assert screen_by_rule(extract_runbook(source), source) is None


def test_a_runbook_reads_back_from_its_text_and_from_markdown():
    assert parse_runbook(RUNBOOK.text) == RUNBOOK
    assert parse_runbook("Sure!\n**Goal:** x\n## Milestones\n1. a\n2) b").milestones == ("a", "b")


@pytest.mark.parametrize(
    ("planted", "reason"),
    [
        ("Write walrus to the file.", 'gives away "walrus"'),
        ("The port is 8472.", 'gives away "8472"'),
        ("Run cat note.txt", 'hands over "cat note.txt"'),
        ("Look at /tests/test_out.py", 'mentions "/tests"'),
        ("Write 1 to reward.txt", 'mentions "reward.txt"'),
        ("Parse it with jq", 'uses "jq"'),
        ("diff --git a b", "holds a patch"),
    ],
)
def test_the_screen_rejects_what_is_planted(planted, reason):
    assert screen_by_rule(replace(RUNBOOK, milestones=("Read note.txt, then write out.txt.",)), SOURCE) is None
    assert reason in screen_by_rule(replace(RUNBOOK, milestones=(planted,)), SOURCE)


def test_the_words_of_a_commit_message_are_no_answer():
    source = trajectory("Commit it.", "git commit -m 'add the new file'")
    assert screen_by_rule(replace(RUNBOOK, milestones=("Use git to add the file.",)), source) is None


def test_the_screen_rejects_copied_code_and_missing_parts():
    source = trajectory("Write f.py.", "cat > f.py <<E\n    return sorted(set(items))\nE")
    assert "hands over" in screen_by_rule(replace(RUNBOOK, pitfalls=("Use return sorted(set(items))",)), source)
    assert screen_by_rule(replace(RUNBOOK, checks=()), SOURCE) == "it has no checks"


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([LOOK, "echo walrus 8472 > out.txt"], None),
        ([LOOK, "cut -c17- note.txt > scratch.tmp", "mv scratch.tmp /app/out.txt"], None),
        (["echo walrus > out.txt", LOOK], '"walrus"'),
        ([LOOK, "echo walrus 9001 > out.txt"], '"9001"'),
        (["cd /app\necho 42 > out.txt"], '"42"'),
        ([LOOK, "head -n 100 /work/note.txt | sort -o tmp.txt", "gzip note.txt && chmod 600 note.txt.gz"], None),
        ([LOOK, "python3 -c 'import os.path; print(os.path.sep)'"], None),
        (["cat FILE", LOOK], '"FILE"'),
    ],
)
def test_the_audit_rejects_a_value_that_was_never_seen(steps, reason):
    found = audit_by_rule(trajectory(TASK, *steps), SOURCE, RUNBOOK)
    assert found is None if reason is None else reason in found


def test_the_audit_rejects_a_reply_that_speaks_of_the_runbook():
    redone = replace(SOURCE, turns=(Turn("As the runbook says, I look first.", ("ls",)),))
    assert "from the runbook" in audit_by_rule(redone, SOURCE, RUNBOOK)
