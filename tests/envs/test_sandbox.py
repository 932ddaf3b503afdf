import asyncio
import hashlib
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from termrise.configs.errors import UserError
from termrise.configs.schema import Sandbox
from termrise.envs.env import TaskEnv


def session(task, *commands, fixed_dates=False, **config):
    async def run():
        env = TaskEnv(task, Sandbox(**config), fixed_dates)
        try:
            await env.reset()
            return [await env.step([command]) for command in commands]
        finally:
            await env.close()

    return asyncio.run(run())


def texts(*arguments, **config):
    return [observation.text for observation in session(*arguments, **config)]


def running(marker):
    found = subprocess.run(
        ["grep", "-lsaF", marker, *map(str, Path("/proc").glob("[0-9]*/cmdline"))], capture_output=True
    )
    return bool(found.stdout)


def test_the_shell_lasts(make_task):
    assert texts(make_task(), "cd /tmp; IFS=,; x=1; f() { echo f$x; }", "pwd; f", "false") == [
        "",
        "/tmp\nf1",
        "[exit status 1]",
    ]


def test_the_host_is_out_of_sight(make_task, monkeypatch):
    monkeypatch.setenv("SECRET_TOKEN", "hunter2")
    task = make_task()
    env, paths, caps, write, network = texts(
        task,
        "env; cat /proc/*/environ",
        f"ls -d {task.path} /etc/shadow /tests /solution /logs/verifier /root/.[a-z]* 2>/dev/null",
        "grep CapEff /proc/self/status",
        "touch /usr/x",
        "tail -n +3 /proc/net/dev | cut -d: -f1 | xargs",
    )
    assert "HOME=/root" in env
    assert "hunter2" not in env
    assert paths == "[exit status 2]"
    assert caps.endswith("0000000000000000")
    assert "Read-only" in write
    assert "lo" in network.split()
    assert not any(name.startswith(("eth", "en", "wl")) for name in network.split())


def test_a_background_child_does_not_hold_up_the_command(make_task):
    assert texts(make_task(), "sleep 100 & echo started", command_timeout_s=20) == ["started"]


@pytest.mark.parametrize("command", ["set -euo pipefail; false", "exit 3", "exec true", "kill -9 $$"])
def test_an_ended_shell_is_reported_and_replaced(make_task, command):
    _, ended, after = texts(make_task(), "sleep 100 & echo $! > pid", command, "kill -0 $(cat pid) && pwd")
    assert "the shell ended" in ended
    assert after == "/app"


@pytest.mark.parametrize("command", ["sleep 100; echo late", "while :; do :; done", "while :; do sleep 1; done"])
def test_a_command_that_never_ends_times_out_and_the_shell_works_on(make_task, command):
    commands = "x=kept; sleep 100 & job=$!", f"echo early; {command}", "kill -0 $job && echo $x"
    _, stuck, after = texts(make_task(), *commands, command_timeout_s=0.5)
    assert stuck.startswith("early")
    assert stuck.endswith("[timed out]")
    assert "late" not in stuck.splitlines()
    assert after == "kept"


def test_a_shell_that_ignores_the_interrupt_is_replaced(make_task):
    stuck, after = texts(make_task(), "trap '' USR1; while :; do :; done", "echo ok", command_timeout_s=0.5)
    assert stuck == "[timed out]\n[the shell ended; this is a new one]"
    assert after == "ok"


def test_commands_get_no_input_and_bad_syntax_swallows_nothing(make_task):
    cat, quote, after = texts(make_task(), "cat", "echo 'open", "echo ok > /dev/stdout")
    assert (cat, after) == ("", "ok")
    assert "unexpected EOF" in quote


def test_huge_and_binary_output_keeps_head_and_tail(make_task):
    huge, binary = texts(
        make_task(), "echo head; head -c 1G /dev/zero; echo tail", r"printf 'a\xff\xfe'", max_output_bytes=100
    )
    assert huge.startswith("head")
    assert huge.endswith("tail")
    assert f"[... {2**30 - 90} bytes omitted ...]" in huge
    assert binary == "a\ufffd\ufffd"


def test_input_arrives_byte_for_byte(make_task):
    content = 'it\'s "quoted" $HOME `x` \\n !! \t é 中 \x01\x7f\r\n' * 600
    assert len(content) > 20_000
    (digest,) = texts(make_task(), f"sha256sum <<'END'\n{content}END")
    assert digest.split()[0] == hashlib.sha256(content.encode()).hexdigest()


def test_the_process_limit_holds(make_task):
    code = """import os, time
for n in range(200):
    try: os.fork() or (time.sleep(9), os._exit(0))
    except OSError: break
print(n)"""
    (forks,) = texts(make_task(), f"python3 -c '{code}'", max_processes=20)
    assert 5 < int(forks) < 20


def test_memory_limits_hold_for_one_process_and_in_total(make_task):
    task = make_task({"task.toml": "[environment]\nmemory_mb = 100"})
    many = "for i in 1 2 3 4; do python3 -c 'import time; x = b\"x\" * 50_000_000; time.sleep(60)' & done; wait"
    one, total = session(task, "python3 -c 'b\"x\" * 200_000_000'", many)
    assert "MemoryError" in one.text
    assert "memory limit of 100 MB" in total.text
    assert total.stop == "sandbox"


def test_disk_limits_hold_and_only_that_episode_suffers(make_task):
    async def both():
        greedy, modest = (TaskEnv(make_task(), Sandbox(storage_mb=5)) for _ in range(2))
        await asyncio.gather(greedy.reset(), modest.reset())
        one = await greedy.step(["head -c 9M /dev/zero > big; stat -c %s big"])
        total = await greedy.step(["cp big more; sleep 60"])
        await modest.step(["echo done > out.txt"])
        verdicts = await greedy.verify(), await modest.verify()
        await asyncio.gather(greedy.close(), modest.close())
        return one, total, verdicts

    one, total, verdicts = asyncio.run(both())
    assert one.text.endswith(str(5 * 2**20))
    assert total.stop == "sandbox"
    assert [verdict.outcome for verdict in verdicts] == ["fail", "pass"]


def test_the_tasks_own_time_limit_holds(make_task):
    (longer,) = session(
        make_task({"task.toml": "[agent]\ntimeout_sec = 30"}), "sleep 0.5; echo ok", agent_timeout_s=0.1
    )
    (shorter,) = session(make_task({"task.toml": "[agent]\ntimeout_sec = 0.2"}), "sleep 30")
    assert (longer.text, longer.stop, shorter.stop) == ("ok", None, "time")


def test_nothing_outlives_a_killed_trainer_and_other_runs_are_untouched(make_task):
    script = f"""
import asyncio, sys
from pathlib import Path
from termrise.configs.schema import Sandbox
from termrise.envs.env import TaskEnv
from termrise.envs.tasks.read import read_task
async def main():
    env = TaskEnv(read_task(Path({str(make_task().path)!r})), Sandbox())
    await env.reset()
    await env.step([f"setsid sleep 600.{{__import__('os').getpid()}} & sleep 0.2"])
    print(env._sandbox._folder, flush=True)
    await asyncio.sleep(60)
asyncio.run(main())
"""
    killed, other = (subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) for _ in "12")
    with killed, other:
        try:
            folder, other_folder = (Path(process.stdout.readline().strip()) for process in (killed, other))
            assert running(f"600.{killed.pid}")
            killed.kill()
            deadline = time.monotonic() + 30
            while folder.parent.exists() and time.monotonic() < deadline:
                time.sleep(0.1)
            assert not folder.parent.exists()
            assert not running(f"600.{killed.pid}")
            assert other_folder.exists()
            assert running(f"600.{other.pid}")
        finally:
            other.kill()


def test_episodes_leak_no_descriptors(make_task):
    session(make_task(), "true")
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(5):
        session(make_task(), "sleep 100 &")
    assert len(os.listdir("/proc/self/fd")) <= before


def test_only_listed_host_variables_reach_a_task(make_task, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    fallback = make_task({"task.toml": '[environment.env]\nA = "${TOKEN:-none}"'})
    assert texts(fallback, "echo $A") == ["none"]
    assert texts(fallback, "echo $A", pass_env=["TOKEN"]) == ["hunter2"]
    with pytest.raises(UserError, match=r"sandbox\.pass_env"):
        session(make_task({"task.toml": '[environment.env]\nA = "${TOKEN}"'}))


def test_an_archive_of_another_users_files_extracts(make_task):
    assert texts(make_task(), "touch a; tar --owner=1000 -cf a.tar a; rm a; tar xf a.tar && ls a") == ["a"]


def test_dates_can_be_fixed(make_task):
    listing, date = texts(make_task(), "touch new; ls -l new", "date +%F", fixed_dates=True)
    assert "Jan  1 12:00 new" in listing
    assert date == "2025-01-01"
