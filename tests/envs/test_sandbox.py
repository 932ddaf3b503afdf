"""The contract that every sandbox keeps."""

import asyncio
import hashlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import docker
import psutil
import pytest

from termrise.configs.errors import UserError
from termrise.configs.sandbox import SandboxConfig
from termrise.envs.env import TaskEnv


def running(marker):
    found = subprocess.run(
        ["grep", "-lsaF", marker, *map(str, Path("/proc").glob("[0-9]*/cmdline"))], capture_output=True
    )
    return bool(found.stdout)


@pytest.mark.basic
def test_the_shell_lasts(box, make_task):
    assert box.texts(make_task(), "cd /tmp; IFS=,; x=1; f() { echo f$x; }", "pwd; f", "false") == [
        "",
        "/tmp\nf1",
        "[exit status 1]",
    ]


def test_the_host_is_out_of_sight(box, make_task, monkeypatch):
    monkeypatch.setenv("SECRET_TOKEN", "hunter2")
    task = make_task()
    env, paths, network = box.texts(
        task,
        "env; cat /proc/*/environ",
        f"ls -d {task.path} {__file__} /tests /solution /logs/verifier /run/docker.sock 2>/dev/null",
        "tail -n +3 /proc/net/dev | cut -d: -f1 | xargs",
    )
    assert "HOME=/root" in env
    assert "hunter2" not in env
    assert paths == "[exit status 2]"
    assert "lo" in network.split()
    assert not any(name.startswith(("eth", "en", "wl")) for name in network.split())


@pytest.mark.boxes("host")
def test_the_hosts_programs_come_without_its_settings_and_cannot_be_changed(box, make_task):
    paths, caps, write = box.texts(
        make_task(), "ls -d /etc/shadow /root/.[a-z]* 2>/dev/null", "grep CapEff /proc/self/status", "touch /usr/x"
    )
    assert (paths, caps[-16:], "Read-only" in write) == ("[exit status 2]", "0" * 16, True)


@pytest.mark.boxes("overlay", "docker")
def test_an_image_can_be_changed_and_the_next_episode_has_it_whole(box, make_task):
    assert box.texts(make_task(), "rm /usr/bin/git; touch /usr/new; ls /usr/new") == ["/usr/new"]
    assert box.texts(make_task(), "ls /usr/bin/git /usr/new 2>/dev/null") == ["/usr/bin/git\n[exit status 2]"]


def test_the_agent_has_a_network_only_if_the_task_asks_and_the_recipe_allows(box, make_task):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"(: >/dev/tcp/127.0.0.1/{server.getsockname()[1]}) 2>/dev/null && echo 1 || echo 0"
        test = {"tests/test.sh": f"({connect}) >/logs/verifier/reward.txt"}
        asks, abstains = make_task(test), make_task(test | {"task.toml": "environment.allow_internet = false"}, "b")
        cases = [(asks, {}), (abstains, {"agent": "host", "verifier": "host"})]
        cases += [(asks, {"agent": "host"}), (asks, {"verifier": "host"})]
        found = [(*box.texts(task, connect, network=n), box.grade(task, network=n).outcome) for task, n in cases]
    assert found == [("0", "fail"), ("0", "fail"), ("1", "fail"), ("0", "pass")]


def test_the_cpu_limit_holds(box, make_task):
    task = make_task({"task.toml": "environment.cpus = 1"})
    if box.name == "docker":
        (limit,) = box.texts(task, "cat /sys/fs/cgroup/cpu.max /sys/fs/cgroup/cpu/cpu.cfs_quota_us 2>/dev/null; true")
        assert limit.split()[0] == "100000"
    else:
        assert box.texts(task, "nproc") == ["1"]


def test_the_agent_can_kill_all_that_it_sees_and_go_on(box, make_task):
    *_, after = box.texts(make_task(), "kill -9 -1 $$", "echo ok")
    assert after == "ok"


@pytest.mark.basic
def test_a_background_child_does_not_hold_up_the_command(box, make_task):
    assert box.texts(make_task(), "sleep 100 & echo started", command_timeout_s=20) == ["started"]


@pytest.mark.parametrize("command", ["set -euo pipefail; false", "exit 3", "exec true", "kill -9 $$"])
@pytest.mark.basic
def test_an_ended_shell_is_reported_and_replaced(box, make_task, command):
    _, ended, after = box.texts(make_task(), "sleep 100 & echo $! > pid", command, "kill -0 $(cat pid) && pwd")
    assert "the shell ended" in ended
    assert after == "/app"


@pytest.mark.parametrize("command", ["sleep 100; echo late", "while :; do :; done", "while :; do sleep 1; done"])
@pytest.mark.basic
def test_a_command_that_never_ends_times_out_and_the_shell_works_on(box, make_task, command):
    commands = "x=kept; sleep 100 & job=$!", f"echo early; {command}", "kill -0 $job && echo $x"
    _, stuck, after = box.texts(make_task(), *commands, command_timeout_s=0.5)
    assert stuck.startswith("early")
    assert stuck.endswith("[timed out]")
    assert "late" not in stuck.splitlines()
    assert after == "kept"


def test_a_shell_that_ignores_the_interrupt_is_replaced(box, make_task):
    stuck, after = box.texts(make_task(), "trap '' USR1; while :; do :; done", "echo ok", command_timeout_s=0.5)
    assert stuck == "[timed out]\n[the shell ended; this is a new one]"
    assert after == "ok"


@pytest.mark.basic
def test_commands_get_no_input_and_bad_syntax_swallows_nothing(box, make_task):
    cat, quote, after = box.texts(make_task(), "cat", "echo 'open", "echo ok > /dev/stdout")
    assert (cat, after) == ("", "ok")
    assert "unexpected EOF" in quote


@pytest.mark.basic
def test_huge_and_binary_output_keeps_head_and_tail(box, make_task):
    huge, binary = box.texts(
        make_task(), "echo head; head -c 1G /dev/zero; echo tail", r"printf 'a\xff\xfe'", max_output_bytes=100
    )
    assert huge.startswith("head")
    assert huge.endswith("tail")
    assert f"[... {2**30 - 90} bytes omitted ...]" in huge
    assert binary == "a\ufffd\ufffd"


@pytest.mark.basic
def test_input_arrives_byte_for_byte(box, make_task):
    content = 'it\'s "quoted" $HOME `x` \\n !! \t é 中 \x01\x7f\r\n' * 600
    assert len(content) > 20_000
    (digest,) = box.texts(make_task(), f"sha256sum <<'END'\n{content}END")
    assert digest.split()[0] == hashlib.sha256(content.encode()).hexdigest()


def test_the_process_limit_holds(box, make_task):
    code = """import os, time
for n in range(200):
    try: os.fork() or (time.sleep(9), os._exit(0))
    except OSError: break
print(n)"""
    (forks,) = box.texts(make_task(), f"python3 -c '{code}'", max_processes=20)
    assert 5 < int(forks) < 20


def test_a_task_that_sets_no_memory_limit_has_room_for_several_large_processes(box, make_task):
    reserve = "python3 -c 'import mmap; mmap.mmap(-1, 3 << 30, mmap.MAP_PRIVATE)' && echo done > out.txt"
    assert box.grade(make_task(), reserve).success


def test_memory_limits_hold_for_one_process_and_in_total(box, make_task):
    task = make_task({"task.toml": "[environment]\nmemory_mb = 100"})
    many = "for i in 1 2 3 4; do python3 -c 'import time; x = b\"x\" * 50_000_000; time.sleep(5)' & done; wait"
    one, total = box.session(task, "python3 -c 'b\"x\" * 200_000_000'", many)
    if box.name == "docker":  # the kernel kills a process, and the episode goes on
        assert one.text.endswith("[exit status 137]")
        assert "Killed" in total.text
    else:
        assert "MemoryError" in one.text
        assert (total.stop, "memory limit of 100 MB" in total.text) == ("sandbox", True)


def test_disk_limits_hold_and_only_that_episode_suffers(box, make_task):
    async def both():
        greedy, modest = (TaskEnv(make_task(), box.config(make_task(), storage_mb=5)) for _ in range(2))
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


def test_the_tasks_own_time_limit_holds(box, make_task):
    (longer,) = box.session(
        make_task({"task.toml": "[agent]\ntimeout_sec = 30"}), "sleep 0.5; echo ok", agent_timeout_s=0.1
    )
    (shorter,) = box.session(make_task({"task.toml": "[agent]\ntimeout_sec = 0.2"}), "sleep 30")
    assert (longer.text, longer.stop, shorter.stop) == ("ok", None, "time")


def test_nothing_outlives_a_killed_trainer_and_other_runs_are_untouched(box, make_task, tmp_path):
    script = f"""
import asyncio, os
from pathlib import Path
from termrise.configs.sandbox import SandboxConfig
from termrise.envs.env import TaskEnv
from termrise.envs.tasks.read import read_task
async def main():
    config = SandboxConfig.model_validate_json({box.config(make_task(), max_processes=251).model_dump_json()!r})
    env = TaskEnv(read_task(Path({str(make_task().path)!r})), config)
    await env.reset()
    await env.step([f"setsid sleep 600.{{os.getpid()}} & sleep 0.2"])
    await asyncio.sleep(2)
    print(flush=True)
    await asyncio.sleep(600)
asyncio.run(main())
"""

    def left(process):
        return running(f"600.{process.pid}"), any(Path(tempfile.gettempdir()).glob(f"termrise-{process.pid}-*"))

    def containers():
        with docker.APIClient(box.engine) as api:
            found = []
            for container in api.containers(all=True):
                with suppress(docker.errors.NotFound):
                    found.append(api.inspect_container(container["Id"])["HostConfig"]["PidsLimit"])
            return found.count(251)

    def eventually(condition):
        deadline = time.monotonic() + 60
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.1)
        return condition()

    killed, other = (subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) for _ in "12")
    with killed, other:
        try:
            assert killed.stdout.readline() == other.stdout.readline() == "\n"
            assert left(killed) == left(other) == (True, box.name != "docker")
            assert box.name != "docker" or containers() > 2
            killed.kill()
            assert eventually(lambda: left(killed) == (False, False))
            assert left(other) == (True, box.name != "docker")
        finally:
            killed.kill()
            other.kill()
    assert box.name != "docker" or eventually(lambda: containers() == 0)


def test_episodes_leak_no_descriptors(box, make_task):
    def count(episodes):
        for _ in range(episodes):
            box.grade(make_task(), "sleep 100 &")
        time.sleep(2 * (box.name == "docker"))  # containers are removed in the background
        return len(os.listdir("/proc/self/fd"))

    before = count(3)
    assert count(8) <= before + 4 * (box.name == "docker")  # the SDK keeps some connections


def test_only_listed_host_variables_reach_a_task(box, make_task, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    fallback = make_task({"task.toml": '[environment.env]\nA = "${TOKEN:-none}"'})
    assert box.texts(fallback, "echo $A") == ["none"]
    assert box.texts(fallback, "echo $A", pass_env=["TOKEN"]) == ["hunter2"]
    with pytest.raises(UserError, match=r"sandbox\.pass_env"):
        box.session(make_task({"task.toml": '[environment.env]\nA = "${TOKEN}"'}))


def test_an_archive_of_another_users_files_extracts(box, make_task):
    assert box.texts(make_task(), "touch a; tar --owner=1000 -cf a.tar a; rm a; tar xf a.tar && ls a") == ["a"]


def test_dates_can_be_fixed(box, make_task):
    listing, date = box.texts(make_task(), "touch new; ls -l new", "date +%F", fixed_dates=True)
    assert "Jan  1 12:00 new" in listing
    assert date == "2025-01-01"


@pytest.mark.harbor
@pytest.mark.integration
@pytest.mark.boxes("host")
def test_bubblewrap_works_under_condas_python(box, make_task):
    assert box.grade(make_task(), "echo done > out.txt; sleep 99 &").success


def test_a_start_that_is_cancelled_leaves_no_process(make_task):
    task, before = make_task(), set(psutil.pids())

    async def start_and_cancel(turns, pause_s):
        env = TaskEnv(task, SandboxConfig(kind="bubblewrap"))
        starting = asyncio.create_task(env.reset())
        for _ in range(turns):
            await asyncio.sleep(0)
            time.sleep(pause_s)  # a busy event loop, which bwrap does not wait for
        starting.cancel()
        with suppress(asyncio.CancelledError):
            await starting
        await env.close()

    for turns in range(16):
        for pause_s in (0.001, 0.002, 0.004, 0.008):
            asyncio.run(start_and_cancel(turns, pause_s))
    ours = f"termrise-{os.getpid()}-"
    new = (p for p in psutil.process_iter(["name", "cmdline"]) if p.pid not in before and p.info["name"] == "bwrap")
    assert psutil.wait_procs([p for p in new if ours in " ".join(p.info["cmdline"] or ())], timeout=10)[1] == []
