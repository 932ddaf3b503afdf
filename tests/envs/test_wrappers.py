import asyncio
import codecs
import threading
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from termrise.configs.sandbox import SandboxConfig
from termrise.envs.env import TaskEnv
from termrise.envs.gate.gate import gate, play
from termrise.envs.synthesis.families.generate import generate
from termrise.envs.tasks.read import read_task
from termrise.envs.tasks.stack import write_stack
from termrise.envs.tasks.task import Wrapping
from termrise.envs.tasks.write import write_task
from termrise.envs.trajectory import Keys
from termrise.envs.wrappers import code, hooks
from termrise.envs.wrappers.stack import LIBRARY, open_env

CONFIG = SandboxConfig()
CLAIM = object()
REWRITES = """
def filter_action(command, state):
    state["n"] = state.get("n", 0) + 1
    return {"blocked": "no"} if command == "pwd" else command.replace("echo", "printf")

def modify_transition(command, output, state):
    return f"{output} #{state['n']}"
"""


def wrapped(task, *wrappers):
    return replace(task, wrappers=tuple(Wrapping(*(w if isinstance(w, tuple) else (w,))) for w in wrappers))


def session(task, *actions, env=None, config=CONFIG):
    """What the agent is told, from the instruction on, and the verdict."""

    async def run(env):
        try:
            told = [await env.reset()]
            for action in actions:
                told.append(
                    await env.on_claim() or await env.advance() if action is CLAIM else await env.step([action])
                )
            return told, await env.verify()
        finally:
            await env.close()

    return asyncio.run(run(env or open_env(task, config)))


def texts(*arguments, **keys):
    return [getattr(each, "text", each) for each in session(*arguments, **keys)[0]]


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return read_task(write_task(next(generate(1, 0, None, ["noted-copy"])), tmp_path_factory.mktemp("wrapped")))


def scripts(task):
    look, copy = task.steps[0].solution.shell_text.splitlines()[2:]
    commands = st.sampled_from([look, "ls", "pwd", "echo a >> extra", "false", f"rm -f {copy.split()[-1]}"])
    return st.lists(commands | st.just(copy), max_size=5)


WRAPPERS = st.one_of(
    st.builds(Wrapping, st.sampled_from(list(LIBRARY)), st.sampled_from([0.1, 0.5, 1.0])),
    st.just(Wrapping("setup", options={"run": ["touch started"]})),
    st.just(Wrapping("code", options={"source": REWRITES})),
)


@settings(max_examples=15)
@given(st.lists(WRAPPERS, min_size=1, max_size=4), st.data())
def test_any_stack_keeps_the_verifiers_verdict_and_replays_the_same_once_saved(task, stack, data):
    commands, key, reached = data.draw(scripts(task)), task.key, []
    real_step = TaskEnv.step

    async def step(self, actions, free=False):
        reached.extend(actions)
        return await real_step(self, actions, free)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TaskEnv, "step", step)
        told, verdict = session(stacked := replace(task, wrappers=tuple(stack)), *commands)
    assert verdict == session(task, *reached, env=TaskEnv(task, CONFIG))[1]
    write_stack(stacked, task.path)
    saved = read_task(task.path)
    write_stack(task, task.path)
    assert (saved.wrappers, saved.key) == (stacked.wrappers, key)
    assert session(saved, *commands) == (told, verdict)


@settings(max_examples=5)
@given(st.data())
def test_an_empty_stack_and_rules_without_hooks_change_nothing(task, data):
    commands = data.draw(scripts(task))
    plain = session(task, *commands, env=TaskEnv(task, CONFIG))
    assert session(task, *commands) == session(wrapped(task, "termrise.envs.wrappers:Rules"), *commands) == plain


def test_the_harder_wrappers_do_what_they_say(task):
    assert "ls: command not found" in texts(wrapped(task, ("missing-tool", 0.25)), "cd . && /bin/ls | wc")[1]
    first, second = texts(wrapped(task, ("fails-first", 0.5)), "echo a >> x; cat x", "echo a >> x; cat x")[1:]
    assert ("temporarily unavailable" in first, second) == (True, "a")
    assert texts(wrapped(task, ("cut-output", 1)), "seq 10 19")[1].endswith("1\n[13 more characters were cut]")
    assert len(texts(wrapped(task, ("noisy-output", 0.5)), "echo a")[1].splitlines()) == 3
    assert texts(wrapped(task, ("look-alikes", 0.25)), "ls | grep -c bak$")[1] == "4"
    assert (
        len(texts(wrapped(task, ("distraction", 1)))[0])
        > len(texts(wrapped(task, ("distraction", 0.1)))[0])
        > len(task.instruction)
    )
    told, _ = session(wrapped(task, ("tight-budget", 1)), "true", "true")
    assert ("at most 2 commands" in told[0], [seen.stop for seen in told[1:]]) == (True, [None, "turns"])


def test_the_easier_wrappers_do_what_they_say(task):
    look, copy = task.steps[0].solution.shell_text.splitlines()[2:]
    hinted = texts(wrapped(task, ("hint", 1)), "true", look, copy)
    assert [text.rpartition("Hint: ")[2] for text in hinted] == ["use cat", "use cat", "use cp", ""]
    assert ["Hint" in text for text in texts(wrapped(task, ("hint", 0.5)), "true", "false")] == [False, False, True]
    assert texts(wrapped(task, ("reference-hint", 1)), look)[1].endswith(copy)
    assert copy.split()[1] in texts(wrapped(task, ("preview", 1)))[0].partition("starts:")[2]
    guarded = wrapped(task, ("claim-guard", 0.25))
    assert texts(guarded, CLAIM, CLAIM)[1:] == ["The task is not complete yet. Go on.", None]
    assert texts(guarded, copy, CLAIM)[2] is None


def test_a_head_start_leaves_the_last_command_and_the_gate_plays_only_the_rest(make_task):
    solution = "set -e\nname=out\nmkdir work\necho done > work/x\nmv work/x $name.txt\n"
    task = wrapped(make_task({"solution/solve.sh": solution}), ("head-start", 1))
    assert texts(task, "ls . work")[1] == ".:\nwork\n\nwork:\nx"
    assert asyncio.run(gate(task, CONFIG, 0)).ok
    task = make_task({"solution/solve.sh": "expr 40 + 2\necho done > out.txt\n"}, name="short")
    assert texts(wrapped(task, ("head-start", 0.25)))[0].endswith("$ expr 40 + 2\n42")
    told, verdict = session(wrapped(task, ("head-start", 1)), "mv draft.txt out.txt")
    assert (told[0].endswith("Run: mv draft.txt out.txt"), verdict.success) == (True, True)


def test_rules_inside_a_setup_can_block_its_commands(task):
    setup, rules = ("setup", 1, {"run": "touch started"}), ("missing-tool", 1, {"tools": "touch"})
    assert [texts(wrapped(task, *stack), "echo start*")[1] for stack in ((setup, rules), (rules, setup))] == [
        "started",
        "start*",
    ]


def test_rules_act_on_keystrokes_too(make_task):
    task = wrapped(make_task(), ("fails-first", 0.5))
    told, verdict = session(task, Keys("echo done > out.txt\n", 0.3))
    assert ("temporarily unavailable" in told[1].text, verdict.outcome) == (True, "fail")


@pytest.mark.parametrize(
    ("first", "second", "outcome"), [(1, 1, "pass"), (0, 1, "fail"), (1, 0, "fail"), (1, None, "fail")]
)
def test_a_chain_goes_on_after_a_failure_and_needs_both(make_task, first, second, outcome):
    make_task({"instruction.md": "Again."}, name="other")
    work = ["true", "echo done > out.txt"]
    actions = [work[first], *([] if second is None else [CLAIM, work[second], CLAIM])]
    told, verdict = session(wrapped(make_task(), ("chain", 1, {"then": "other"})), *actions)
    assert (verdict.outcome, told[2::2]) == (outcome, [] if second is None else ["Again.", None])


def test_a_users_own_wrapper_in_a_file_as_people_save_it(make_task):
    folder = make_task(
        {"environment/Dockerfile": "FROM debian\nWORKDIR /app\nCOPY f .", "environment/f": ""}, read=False
    )
    text = "wrappers:\r\n  - name: scripted:Shouts\r\n    options: {mark: '?'}\r\n  - claim-guard\r\n"
    folder.with_name("task.wrappers.yml").write_bytes(codecs.BOM_UTF8 + text.encode())
    assert texts(read_task(folder), "echo a")[1] == "A? f"


def test_an_authors_rules_run_apart_from_the_trainer_and_the_agent(make_task, tmp_path):
    source = f"""
def filter_observation(text, state):
    os = __import__("os")
    open("own", "w")
    return str([os.path.exists({str(tmp_path)!r}), os.path.exists("/app/out.txt"), state["probe"]])
"""
    task = wrapped(make_task(), ("code", 1, {"source": source, "probe": "ls"}))
    assert texts(task, "touch out.txt", "true")[2] == str([False, False, "out.txt\n"])


@pytest.mark.parametrize(
    ("stack", "cause"),
    [
        ("[scripted:Raises]", "scripted:Raises failed: filter_action raised KeyError('oops')"),
        ("[scripted:Spins]", "scripted:Spins failed: filter_observation did not return"),
        ("[scripted:Stalls]", "scripted:Stalls failed: opening did not return"),
        ("[scripted:Mumbles]", "scripted:Mumbles failed: filter_action returned 3"),
        ("[hnit]", 'did you mean "hint"?'),
        ("[os:system]", "is not a subclass"),
        ("[{name: hint, strength: 7}]", "task.wrappers.yaml: wrappers[0].strength"),
        ("[{name: hint, strenght: 1}]", 'did you mean "strength"?'),
        ("[{name: missing-tool, options: {tool: ls}}]", 'options.tool: unknown key; did you mean "tools"?'),
        ("wrappers: [", "not valid YAML"),
        ("{format_version: 2}", "format_version"),
        ("[{name: setup, options: {run: 'cat nothing'}}]", "setup failed: `cat nothing` gave"),
        ("[{name: chain, options: {then: ../..}}]", "is outside"),
        ("[{name: code, options: {source: 'import random'}}]", "may import only"),
        ("[{name: code, options: {source: 'def filter_action(c, s): 1/0'}}]", "raised ZeroDivisionError"),
        ("[{name: code, options: {source: 'def filter_action(c, s): any(iter(int, 1))'}}]", "did not return"),
    ],
)
def test_a_bad_wrapper_gives_an_error_by_name(make_task, monkeypatch, stack, cause):
    for module in (hooks, code) if "did not return" in cause else ():
        monkeypatch.setattr(module, "HOOK_S", 0.5)
    folder = make_task(read=False)
    folder.with_name("task.wrappers.yaml").write_text(stack)
    verdict, _ = asyncio.run(play(read_task(folder), CONFIG, commands=["true"]))
    assert (verdict.outcome, verdict.reason[:12]) == ("error", "the wrapper ")
    assert cause in verdict.reason
    for thread in [thread for thread in threading.enumerate() if thread.name.startswith("wrapper-")]:
        thread.join(10)
        assert not thread.is_alive()


def test_the_gate_refuses_wrappers_that_solve_the_task_or_leave_it_unsolvable(make_task):
    def reason(task):
        admission = asyncio.run(gate(task, CONFIG, 0))
        assert admission.ok != admission.fit_unwrapped
        return admission.reason

    assert "doing nothing passes" in reason(wrapped(make_task(), ("setup", 1, {"run": "echo done > out.txt"})))
    no_echo = wrapped(make_task(), ("missing-tool", 1, {"tools": "echo"}))
    assert "it is not solved" in reason(no_echo)
    assert not reason(replace(no_echo, witness=("printf done > out.txt",)))
    assert not reason(wrapped(make_task(), ("fails-first", 1)))


@pytest.mark.basic
@pytest.mark.boxes("docker")
def test_wrappers_work_on_a_task_that_is_built_for_docker(box, make_task):
    task = make_task({"environment/Dockerfile": "FROM debian:bookworm\nWORKDIR /app\nRUN echo built > note\n"})
    stacked = wrapped(
        task, ("look-alikes", 0.25), ("fails-first", 0.5), ("code", 1, {"source": REWRITES}), "claim-guard"
    )
    told, verdict = session(stacked, "ls", "ls", CLAIM, "echo done > out.txt", CLAIM, config=box.config(task))
    assert "temporarily unavailable" in told[1].text
    assert (told[2].text, "not complete" in told[3], told[5], verdict.outcome) == (
        "note\nnote.bak #2",
        True,
        None,
        "pass",
    )
