"""What the host lacks is an error that names the cause, and never the agent's failure."""

import asyncio
import os
import resource
import subprocess

import pytest

from termrise.configs.errors import Outage
from termrise.envs.env import TaskEnv
from termrise.envs.gate.gate import gate


def test_a_full_disk_is_an_error(cli, make_task, tmp_path_factory):
    task, script = make_task(), tmp_path_factory.mktemp("script") / "agent.sh"
    script.write_text("echo done > out.txt; head -c 3M /dev/zero > large")  # it fits, but its copy does not
    disk = subprocess.check_output(["mktemp", "-d"], text=True).strip()
    try:
        if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=5m,mode=1777", "tmpfs", disk]).returncode:
            pytest.skip("only root can mount a small disk")
        result = cli("tasks", "run", task.path, "--script", script, env={"TMPDIR": disk})
    finally:
        subprocess.run(["umount", "--lazy", disk])
        os.rmdir(disk)
    assert result.stdout.startswith("error: the machine failed: the host has a full disk")


@pytest.mark.boxes("host", "docker")
def test_running_out_of_file_descriptors_is_an_error(box, make_task):
    task, limits = make_task(), resource.getrlimit(resource.RLIMIT_NOFILE)

    async def run():
        env = TaskEnv(task, box.config(task))
        try:
            await env.reset()
            await env.step(["echo done > out.txt"])
            resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
            with pytest.raises(Outage, match="no file descriptors"):
                await env.verify()
            assert box.name == "docker" or (await gate(task, box.config(task))).transient
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
            return await env.verify()
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
            await env.close()

    assert asyncio.run(run()).success
