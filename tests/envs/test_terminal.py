"""Keystrokes into a real terminal."""

import asyncio

import pytest

from termrise.envs.env import TaskEnv
from termrise.envs.trajectory import Keys


def typed(box, task, *batches, before=None, **keys):
    """Each batch is (what to wait for, keystrokes...). Returns what was seen after each, and the verdict."""

    async def run():
        env, seen = TaskEnv(task, box.config(task, **keys)), []
        try:
            await env.reset()
            if before:
                assert not (await env.step([before])).failed
            for awaited, *texts in batches:
                last = await env.step([Keys(text, 0.1) for text in texts])
                for _ in range(100):
                    if last.stop or awaited in last.screen:
                        break
                    last = await env.step([Keys("", 0.1)])
                assert awaited in last.screen
                seen.append(last)
            return seen, await env.verify()
        finally:
            await env.close()

    return asyncio.run(run())


@pytest.mark.boxes("overlay", "docker")
def test_vim_a_python_repl_and_ctrl_c_work(box, make_task):
    task = make_task(
        {"environment/Dockerfile": "FROM a\nWORKDIR /app\nCOPY out.txt .\n", "environment/out.txt": "do\n"}
    )
    _, verdict = typed(
        box,
        task,
        ('"out.txt" 1L', "vim out.txt\n"),
        ("-- INSERT --", "A", "ne"),
        ("written", "Escape", ":w\n"),
        (">>>", ":q\n", "python3 -q\n"),
        ("42", "6 * 7\n"),
        ("asleep", "C-d", "echo a''sleep; sleep 600\n"),
        ("status 130", "C-c", "echo status $?\n"),
    )
    assert verdict.success


@pytest.mark.boxes("overlay", "docker")
def test_an_image_without_tmux_gets_the_hosts(box, make_task):
    remove = "rm /usr/bin/tmux /usr/lib/*/libevent_core*"
    _, verdict = typed(box, make_task(), ("160 40", "echo done > out.txt; echo $COLUMNS $LINES\n"), before=remove)
    assert verdict.success


@pytest.mark.boxes("host")
def test_only_new_output_is_shown_and_long_output_keeps_its_ends(box, make_task):
    async def run():
        env = TaskEnv(task := make_task(), box.config(task, max_output_bytes=600))
        await env.reset()
        seen = [await env.step([Keys(text, 1)]) for text in ("", "echo first\n", "seq 1000 1400\n")]
        await env.close()
        return [observation.text for observation in seen]

    start, first, second = asyncio.run(run())
    assert (start.splitlines()[0], first.splitlines()[0]) == ("Current Terminal Screen:", "New Terminal Output:")
    assert ("\nfirst\n" in first, "first" in second) == (True, False)
    assert [word in second for word in ("\n1000\n", "1200", "\n1400\n", "bytes omitted")] == [True, False, True, True]


@pytest.mark.boxes("host")
def test_long_and_odd_keystrokes_arrive_whole(box, make_task):
    body = "it's $HOME; `x` \\ é\n" * 1000
    _, verdict = typed(
        box,
        make_task(),
        ("size 21000", f"cat > big <<'E'\n{body}E\n", "echo size $(wc -c < big)\n"),
        ("-x\n", "echo done > out.txt; echo ", "-x\n"),
    )
    assert verdict.success


@pytest.mark.boxes("host")
def test_a_terminal_that_is_closed_or_out_of_time_ends_the_episode(box, make_task):
    async def run(task, keys):
        env = TaskEnv(task, box.config(task))
        await env.reset()
        result = (await env.step(keys)).stop, (await env.verify()).outcome
        await env.close()
        return result

    assert asyncio.run(run(make_task(), [Keys("echo done > out.txt; exit\n", 1)])) == ("sandbox", "pass")
    late = [Keys("", 60), Keys("echo done > out.txt\n", 1)]
    assert asyncio.run(run(make_task({"task.toml": "[agent]\ntimeout_sec = 1"}), late)) == ("time", "fail")


@pytest.mark.boxes("host")
def test_a_final_semicolon_is_typed(box, make_task):
    _, verdict = typed(
        box,
        make_task(),
        ("echo done > out.txt;echo done", "echo done > out.txt;", "echo done\n"),
        ("echo a\\;echo b", "echo a\\;", "echo b\n"),
        ("echo c;echo d", "echo c", ";", "echo d\n"),
    )
    assert verdict.success
