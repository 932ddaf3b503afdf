"""The logs, and the author's replies, are model-written."""

import asyncio
import json
import tomllib

import pytest

from scripted import read_lines, scripted_author, solving, writing
from termrise.configs.errors import Outage
from termrise.configs.loader import load_recipe
from termrise.envs.gate.gate import ValidationResult, play
from termrise.envs.llm.client import open_author
from termrise.envs.synthesis.reconstruct.dropped import NO_ANSWER
from termrise.envs.synthesis.reconstruct.from_log import UNDECIDED
from termrise.envs.synthesis.reconstruct.options import MODES, Options
from termrise.envs.synthesis.reconstruct.pairing import nearest
from termrise.envs.synthesis.reconstruct.reconstruct import reconstruct
from termrise.envs.tasks.read import read_tasks

SHOP = 'rate=2\nprice() { echo $(($1 * rate)); }\nprice "$1"\n'
TAXES = "vat_percent=19\nlevy_cents=7\nrounding=floor\nprice=net\n"


def chat(request, *steps, **facts):
    """Each step is a tool, its arguments and its output, or a command and its output."""
    messages = [{"role": "user", "content": request}]
    for number, (*call, output) in enumerate(steps):
        name, arguments = call if len(call) == 2 else ("bash", {"command": call[0]})
        made = {"id": str(number), "function": {"name": name, "arguments": json.dumps(arguments)}}
        framed = f"<returncode>0</returncode>\n<output>\n{output}</output>" if name == "bash" else output
        messages += [{"role": "assistant", "tool_calls": [made]}]
        messages += [{"role": "tool", "tool_call_id": str(number), "content": framed}]
    return {"messages": messages, **facts}


@pytest.fixture
def run(tmp_path):
    def run(logs, url=None, held_out=(), **options):
        (folder := tmp_path / "logs").mkdir(exist_ok=True)
        for name, log in logs.items():
            (folder / f"{name}.json").write_text(json.dumps(log))
        keys = [f"author.url={url}", "author.retries=0", "author.repairs=1"] if url else []
        recipe = load_recipe(None, keys, {"model": {"name": "none"}})
        reconstruct([str(folder)], tmp_path / "out", Options(**options), recipe, open_author(recipe), held_out)
        return {outcome["name"]: outcome for outcome in read_lines(tmp_path / "out/logs.jsonl")}

    return run


def passes(task, script):
    return asyncio.run(play(task, load_recipe(None, [], {"model": {"name": "none"}}).sandbox, script=script))[0].success


def test_with_no_author_only_a_faithful_success_becomes_a_task(run, tmp_path, make_task):
    odd = "it's $(touch boom) & \\1"
    edit = ("Edit", {"file_path": "a $x.txt", "old_string": "one*", "new_string": odd}, "Updated.")
    steps = [("cat 'a $x.txt'", "one*\ntwo\n"), ("ls", "a $x.txt\nkeep.md\nrun.sh\n"), edit, ("chmod +x run.sh", "")]
    steps += [("git diff --name-only", "a $x.txt\nrun.sh\n"), ("echo 'print(6 * 7)' > try.py; python try.py", "42\n")]
    logs = {
        "good": chat(asked := f"Replace `one*` with \"{odd}\" in 'a $x.txt'. Make run.sh executable.", *steps),
        "lesser": chat(asked.replace(" in ", "  in "), steps[0], edit),
        "failed": chat("Fail.", *steps, resolved=False),
        "unfaithful": chat("Count.", ("wc -l data.csv | tee n", "900 data.csv\n")),
        "looks": chat("Look.", steps[0]),
        "undone": chat("Try.", ("touch a && rm a", "")),
        "vague": chat("Put it in old.", ("mv a.txt old", "")),
        "exam": chat("Write done to out.txt.", ("echo done > out.txt", "")),
        "canary": chat("# canary GUID 1\nDo it.", ("echo done > out.txt", "")),
    }
    outcomes = run(logs, held_out=[make_task()])
    assert {name: outcome["reason"] for name, outcome in outcomes.items()} == {
        "good": "",
        "lesser": "it is a duplicate",
        "failed": "it is known to have failed",
        "unfaithful": "it does not replay faithfully",
        "looks": "it changes nothing",
        "undone": "its commands leave nothing to check",
        "vague": "it does not show whether a target was a folder",
        "exam": "it overlaps an evaluation task",
        "canary": "it overlaps an evaluation task",
    }
    assert (outcomes["good"]["fidelity"], outcomes["unfaithful"]["fidelity"]) == (1, 0)
    (task,), broken = read_tasks([tmp_path / "out"])
    assert (task.instruction, task.tags, task.lineage, broken) == (asked, (), "good", [])
    another_way = f"cat > 'a $x.txt' <<'E'\n{odd}\ntwo\nE\nchmod 744 run.sh"
    scripts = another_way, f"{another_way}; rm keep.md", another_way.replace("744", "644")
    assert [passes(task, script) for script in scripts] == [True, False, False]


PATCH = "*** Begin Patch\n*** Update File: {}\n@@\n-alpha\n+beta\n*** End Patch\n"


def test_a_patch_through_the_shell_is_a_patch(run, tmp_path):
    whole, near, done = (
        PATCH.format("/app/v.txt"),
        PATCH.format("v.txt"),
        "Success. Updated the following files:\nM v\n",
    )
    refused = ("shell", {"command": ["apply_patch", whole.replace("alpha", "gamma")]}, "Failed to find expected lines")
    commands = {
        "argument": ["apply_patch", whole],
        "heredoc": ["bash", "-lc", f"apply_patch <<'EOF'\n{whole}EOF"],
        "after-cd": ["bash", "-lc", f"cd /app && applypatch <<EOF\n{near}EOF"],
        "piped": ["bash", "-lc", f"cat <<'EOF' | apply_patch\n{near}EOF"],
    }
    look = ("shell", {"command": ["bash", "-lc", "cat /app/v.txt"]}, "alpha\n")
    logs = {
        name: chat(
            f"Replace alpha with beta in /app/v.txt. ({name})", look, refused, ("shell", {"command": words}, done)
        )
        for name, words in commands.items()
    }
    assert {name: (each["fidelity"], each["tasks"]) for name, each in run(logs).items()} == {
        name: (1, [f"{name}-log"]) for name in commands
    }
    task = read_tasks([tmp_path / "out"])[0][0]
    assert [passes(task, f"printf {word} > v.txt") for word in ("beta", "gamma")] == [True, False]


def test_with_no_author_a_task_is_made_only_if_its_request_decides_the_checks(run, tmp_path):
    look = ("cat a.txt", "one ones\nsix\n")
    open_ended = [
        ("Write a greeting to /app/hi.txt.", "echo Hello > /app/hi.txt"),
        ("Write a greeting to hi.txt.", "echo greeting > hi.txt"),
        ('Write a greeting, such as "Hello", to hi.txt.', "echo Hello > hi.txt"),
        ('Write a note that mentions "Hello" to hi.txt.', "echo Hello > hi.txt"),
        ("Back up a.txt.", "cp a.txt a.bak"),
        ("Tidy up.", "rm a.txt"),
        ("Make a.txt private.", "chmod 600 a.txt"),
        ("Replace one with two in a.txt.", "sed -i s/one/two/g a.txt"),
        ('Add the line "ten" to a.txt.', "echo ten >> a.txt"),
    ]
    decided = [
        ('Write "Hello there" to hi.txt.', "echo Hello there > hi.txt", "printf 'Hello there' | tee hi.txt"),
        ("Append the line ten to a.txt.", "echo ten >> a.txt", "sed -i '$a ten' a.txt"),
        ("Copy a.txt into the new folder old.", "mkdir old && cp a.txt old", "install -D a.txt old/a.txt"),
        ("Gzip a.txt.", "gzip a.txt", "gzip -9k a.txt"),
    ]
    outcomes = run({f"n{n:02}": chat(case[0], look, (case[1], "")) for n, case in enumerate(open_ended + decided)})
    assert [each["reason"] for each in outcomes.values()] == [UNDECIDED] * len(open_ended) + [""] * len(decided)
    tasks = read_tasks([tmp_path / "out"])[0]
    assert [passes(task, other) for task, (*_, other) in zip(tasks, decided, strict=True)] == [True] * len(decided)


@pytest.mark.parametrize(
    ("request_", "command", "reason"),
    [
        ("Compress a.txt.", "gzip a.txt", UNDECIDED),
        ('Write "red" or "blue" to c.md.', "echo red > c.md", UNDECIDED),
        ("Delete the larger of a.txt and b.txt.", "rm a.txt", UNDECIDED),
        ("Delete the stale .log files.", "rm logs/x.log", UNDECIDED),
        ("Delete the junk in logs.", "rm logs/x.log", UNDECIDED),
        ("Delete the .log files.", "rm logs/*.log", ""),
        ("Delete the folder logs.", "rm -r logs", ""),
    ],
)
def test_a_request_that_leaves_the_files_or_the_format_open_needs_an_author(request_, command, reason, run):
    look = ("find . -type f | sort", "./a.txt\n./b.txt\n./logs/x.log\n./logs/y.log\n")
    assert run({"a": chat(request_, look, (command, ""))})["a"]["reason"] == reason


@pytest.mark.parametrize("place", ["environment.open_attempt", "builder.gate"])
def test_a_log_is_tried_again_after_an_outage(place, run, monkeypatch):
    def down(*_):
        raise Outage("the host has a full disk")

    async def transient(task, _):
        return ValidationResult(task.name, False, "the host has a full disk", transient=True)

    logs = {"a": chat('Write "Hi" to hi.txt.', ("echo Hi > hi.txt", ""))}
    with monkeypatch.context() as patch:
        patch.setattr(f"termrise.envs.synthesis.reconstruct.{place}", transient if "gate" in place else down)
        assert run(logs)["a"]["reason"] == NO_ANSWER
    again = run(logs)["a"]
    assert (again["tasks"], again["reason"]) == (["a-log"], "")


WORK = {
    "Triple": (300, "sed -i s/=2/=3/ shop.sh"),
    "Quadruple": (400, "sed -i s/=2/=4/ shop.sh"),
    "Add the": (245, '. /reference/taxes.sh; sed -i "s|rate))|rate * 1$vat_percent / 100 + $levy_cents))|" shop.sh'),
    "Add one": (301, "sed -i 's/rate))/rate + 1))/' shop.sh"),
}


def write(question):
    """It writes a check that passes at once, until it is told."""
    brief = question.partition("# What to write")[0]
    follows = "next step" in brief
    kind = "Add one" if follows else next((kind for kind in WORK if kind.lower() in brief.lower()), None)
    if not kind or "round-3" in question:
        return {"answer": {"summary": "There is nothing to ask.", "give_up": True}}
    (result, solution), prefix = WORK[kind], "steps/round-2/" * follows
    result = 200 if kind == "Quadruple" and "passes before any work" not in question else result
    files = {
        "instruction.md": f"{kind} prices.",
        "solution/solve.sh": solution,
        "tests/checks/keep-it's.sh": "ls shop.sh",
    }
    files["tests/checks/price.sh"] = f'[ "$(bash shop.sh 100)" = {result} ]'
    return writing({prefix + path: text for path, text in files.items()})


def complete(question):
    if "shop.sh is whole" not in question:
        return writing({})
    notes = "A shop.\n" if "belongs to the solution" in question else "rate=3 # as the request says\n"
    fixture = r"printf '\0\377' > /task/environment/files/logo.bin; touch junk"
    return writing({"environment/files/README.md": notes}, commands=[fixture])


def devise(question):
    facts = [{"path": "taxes.sh", "quote": quote} for quote in TAXES.split()[:3]]
    return {"instruction": "Add the taxes to prices." if "files/shop.sh" in question else None, "facts": facts}


def solve(question):
    assert "price.sh" not in question
    return solving(next(work for kind, (_, work) in WORK.items() if f"# The task\n{kind}" in question))


def test_an_author_makes_a_gated_task_in_each_mode_and_a_rerun_resumes(run, tmp_path):
    fix = {"file_path": "shop.sh", "old_string": "rate=2", "new_string": "rate=3 # as the request says"}
    looks = ("ls", "README.md\nshop.sh\n"), ("cat shop.sh", SHOP)
    logs = {
        "shop": chat("pls triple prices", *looks, ("Edit", fix, "Done.")),
        "taxes": chat("Explain this.", ("cat taxes.sh", TAXES)),
        "thin": chat("Fix the mystery.", ("ls", "a.c\n")),
    }
    ideas = [500]
    server, asked = scripted_author(
        Complete=[complete],
        Assess=[lambda question: {"answer": {"reason": "So.", "sufficient": "mystery" not in question}}],
        Propose=[lambda question: ideas[0] if "shop.sh" in question else {"instructions": ["Do the impossible."]}],
        Devise=[devise],
        Write=[write],
        Solve=[solve],
    )
    with server as url:
        assert "the same command tries again" in run(logs, url)["shop"]["failed_modes"]["single"]
        ideas[0], paid = {"instructions": ["Do the impossible.", "Quadruple the prices."]}, len(asked)
        outcomes = run(logs, url)
    assert {question.split()[0] for question in asked[paid:]} == {"Propose", "Write", "Judge", "Solve"}
    assert outcomes["thin"]["reason"] == "the judge finds it insufficient"
    assert outcomes["taxes"]["failed_modes"]["cross"] == "no other workspace goes with it"
    tasks = {task.name: task for task in read_tasks([tmp_path / "out"])[0]}
    assert sorted(tasks) == sorted(outcomes["shop"]["tasks"]) == [f"shop-{mode}" for mode in sorted(MODES)]
    assert not any("rate=3 #" in question for question in asked if not question.startswith("Complete"))
    files = {file.name: file.read_bytes() for file in (tasks["shop-intent"].path / "environment/files").iterdir()}
    assert files == {"README.md": b"A shop.\n", "shop.sh": SHOP.encode(), "logo.bin": b"\0\xff"}
    assert [step.instruction for step in tasks["shop-rounds"].steps] == ["Triple prices.", "Add one prices."]
    follow_up = next(question for question in asked if "next step" in question)
    assert "rate=3\n" in follow_up.partition("as the earlier steps have left them")[2]
    metadata = tomllib.loads((tasks["shop-single"].path / "task.toml").read_text())["metadata"]
    assert metadata["fidelity"] == round((2 / 3 + 1 + 1) / 3, 3)  # `ls` now also shows the logo
    right = "echo 'echo 245' > shop.sh"
    assert [passes(tasks["shop-cross"], s) for s in (right, f"{right}; rm -f /reference/taxes.sh")] == [True, False]


def test_a_log_that_grew_is_replayed_again_under_its_name(run, tmp_path):
    run({"a": chat("Go.", ("cat f", "1\n"))}, replay_only=True)
    run({"a": chat("Go.", ("cat g", "2\n"))}, replay_only=True)
    assert [str(path.relative_to(tmp_path)) for path in tmp_path.glob("out/*/workspace/*")] == ["out/a/workspace/g"]


def test_rare_words_in_common_pair_workspaces():
    own = {"self": 9, "invoice": 1}
    others = {"copy": own, "bills": {"self": 1, "invoice": 2}, "game": {"self": 9, "tile": 1}, "alien": {"zork": 1}}
    assert nearest(own, others | {f"more{n}": {"self": 9, f"w{n}": 1} for n in range(5)})[:2] == ["bills", "game"]
    assert nearest(own, others).count("alien") == 0
