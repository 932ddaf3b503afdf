"""Building images, preparing them, and running them on a node that has nothing else."""

import asyncio
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import docker
import pytest

from engine import ARCHIVE, BASE, docker_engine
from termrise.configs.sandbox import SandboxConfig
from termrise.envs.env import TaskEnv
from termrise.envs.runtime.images.installs import find_installs
from termrise.envs.runtime.images.source import ImageError
from termrise.envs.runtime.images.store import Store
from termrise.envs.runtime.images.unpack import unpacked
from termrise.envs.sandbox.untrusted_tar import UntrustedTar
from termrise.envs.tasks.dockerfile import with_bases

# As the verifiers of published tasks go about it.
INSTALLING = """#!/bin/bash
set -e
apt-get update && apt-get install -y curl jq
curl -LsSf https://astral.sh/uv/0.7.13/install.sh | sh
source $HOME/.local/bin/env
pip install six==1.17.0
uv venv .venv-of-tests
source .venv-of-tests/bin/activate
uv pip install \\
    pytest==8.4.1
echo {} | jq .
/usr/bin/python3 -c 'import six'
uvx --with pytest==8.4.1 pytest --version
uv run pytest /tests/test_out.py -rA && r=1
echo ${r:-0} > /logs/verifier/reward.txt
"""
UNPRIVILEGED = "import ctypes, termrise.launch.cli.app as app; ctypes.CDLL(None).prctl(47, 4, 0, 0, 0); app.main()"
REAL = {
    "environment/Dockerfile": "FROM registry.example/base:1\nWORKDIR /app\nRUN echo done > /word",
    "solution/solve.sh": "cp /word out.txt",
    "tests/test.sh": INSTALLING,
    "tests/test_out.py": "def test_out():\n    assert open('/app/out.txt').read() == 'done\\n'\n",
}


def archive(path, members):
    """`members` has each name's bytes, its link as text, or None for a folder."""
    with tarfile.open(path, "w") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                member.size = len(content)
            else:
                member.type, member.linkname = (tarfile.SYMTYPE, content) if content else (tarfile.DIRTYPE, "")
            tar.addfile(member, io.BytesIO(content) if isinstance(content, bytes) else None)
    return path


def test_what_a_verifier_installs_is_read_without_running_it(make_task):
    script = """sudo DEBIAN_FRONTEND=x apt-get -qq install -y a b=1.0 2>/dev/null
# pip install commented
which c || pip install -U 'c>=1' -e . "$D" ./x#y
uv pip install -r $TEST_DIR/requirements.txt; uv pip install -e .
uvx -p 3.13 -w d pytest /tests/x.py"""
    task = make_task({"tests/test.sh": script, "tests/requirements.txt": "e==1  # why\n--no-index\nf"})
    installs = find_installs(task.steps[0].tests)
    assert (installs.debian, installs.uv) == (("a", "b=1.0"), None)
    assert installs.commands == (
        "pip wheel -w /opt/termrise/wheels 'c>=1' && pip install -U 'c>=1' || true",
        "in_venv uv pip install e==1 f || exit",
        "uvx -p 3.13 -w d pytest --help >/dev/null || exit",
    )
    assert find_installs(make_task(name="plain").steps[0].tests) is None


def test_only_base_images_are_replaced(make_task):
    text = (
        "ARG V=3\nFROM --platform=x \\\n python:${V} AS build\nRUN <<END\nfrom a import b\nEND\nfrom build\n"
        "FROM scratch\nCOPY --from=build /a /a\nCOPY --from=tools:1 /b /b"
    )
    dockerfile = make_task({"environment/Dockerfile": text}).environment.dockerfile
    assert with_bases(dockerfile, str.upper).split("\n") == [
        "ARG V=3",
        "FROM PYTHON:3 AS build",
        "",
        *text.split("\n")[3:-1],
        "COPY --from=TOOLS:1 /b /b",
    ]


def test_layers_are_joined_with_their_whiteouts_and_write_nothing_outside(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    layers = {
        "1.tar": {"bin/a": b"1", "bin/b": b"1", "etc/old": b"1", "out": str(outside), "out/x": b"1", "../up": b"1"},
        "2.tar": {
            "bin/.wh.a": b"",
            "bin/.wh...": b"",
            "etc/.wh..wh..opq": b"",
            "etc/new": b"2",
            "out/y": str(tmp_path).encode(),
        },
    }
    members = {name: archive(tmp_path / name, files).read_bytes() for name, files in layers.items()}
    members["manifest.json"] = json.dumps([{"Config": "c", "Layers": list(layers)}]).encode()
    members["c"] = json.dumps({"config": {}, "rootfs": {"diff_ids": ["sha256:1", "sha256:2"]}}).encode()
    store = Store(SandboxConfig(store=str(tmp_path / "store")))
    root = unpacked(store.import_archive(archive(tmp_path / "image.tar", members), {}), store)
    found = sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file())
    assert (found, list(outside.iterdir())) == (["bin/b", "etc/new", "out/y", "up"], [])
    for name, content in (("cut", (tmp_path / "image.tar").read_bytes()[:3000]), ("text", b"hello")):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ImageError, match="not a whole image archive"):
            store.import_archive(tmp_path / name, {})


def test_a_forged_archive_cannot_put_a_file_where_it_was_not_listed(tmp_path):
    members = {
        "app": None,
        "app/ok": b"",
        "app/bin": "/usr/bin",
        "app/bin/cmp": b"",
        "usr/bin/cmp": b"",
        "var/run/x": b"",
    }
    with archive(tmp_path / "a.tar", members).open("rb") as file:
        listed = {"/app", "/app/ok", "/app/bin", "/app/bin/cmp", "/var", "/var/run", "/var/run/x"}
        assert list(UntrustedTar(file, 1, listed).members) == ["/app", "/app/ok", "/app/bin"]


@pytest.mark.integration
@pytest.mark.slow
def test_prepared_tasks_grade_offline_on_another_node(cli, engine, make_task, tmp_path):
    make_task({"environment/Dockerfile": "FROM a\nRUN echo E: no such package; false"}, "broken")
    task, options = make_task(REAL), ["--image", f"*={BASE}", "--store", tmp_path / "store", "--json"]
    first, again = (cli("tasks", "prepare", task.path.parent, *options, env={"DOCKER_HOST": engine}) for _ in "12")
    broken, prepared = map(json.loads, first.stdout.splitlines())
    assert (first.returncode, prepared["ok"], "E: no such package" in broken["reason"]) == (1, True, True), prepared
    assert "1 prepared" in first.stderr and "1 skipped" in first.stderr
    assert "in the store already" in again.stdout

    with tempfile.TemporaryDirectory() as node:
        shutil.move(tmp_path / "store", store := Path(node, "store"))
        shutil.copytree(task.path, copy := Path(node, "task"))
        subprocess.run(["chown", "-R", "1234:1234", node], check=True)
        # It keeps the right to read, since the Python under test may be in root's home. Sandboxes do not inherit that.
        as_user = ["setpriv", "--reuid=1234", "--regid=1234", "--clear-groups", "--inh-caps=+dac_read_search"]
        command = ["unshare", "--net", *as_user, "--ambient-caps=+dac_read_search", sys.executable, "-c", UNPRIVILEGED]
        command += ["tasks", "check", copy, "--store", store]
        result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TMPDIR": node}, cwd=node)
        assert (result.returncode, "bubblewrap: its image is prepared" in result.stdout) == (0, True), result

        with docker_engine() as (empty, _):
            options = ["--sandbox", "docker", "--store", store, "--set", f"sandbox.docker.hosts={empty}"]
            assert cli("tasks", "run", copy, "--reference", *options).stdout.startswith("pass (1 of 1")


@pytest.mark.integration
@pytest.mark.slow
def test_images_are_prepared_from_an_archive_without_any_daemon(cli, make_task, tmp_path):
    plain = make_task(name="plain").path
    built = make_task(
        {"environment/Dockerfile": REAL["environment/Dockerfile"], "solution/solve.sh": "cp /word out.txt"}
    ).path
    options = ["--image", f"*={ARCHIVE}", "--store", tmp_path / "store"]
    (programs := tmp_path / "bin").mkdir()
    assert cli("tasks", "prepare", plain, *options, env={"PATH": str(programs)}).returncode == 0
    unable = cli("tasks", "prepare", built, *options, env={"PATH": str(programs)})
    assert (unable.returncode, "neither buildah nor podman" in unable.stderr) == (3, True)

    (settings := tmp_path / "storage.conf").write_text(
        f'[storage]\ndriver="vfs"\ngraphroot="{tmp_path}/g"\nrunroot="{tmp_path}/r"'
    )
    result = cli(
        "tasks",
        "prepare",
        built,
        *options,
        env={"CONTAINERS_STORAGE_CONF": str(settings), "BUILDAH_ISOLATION": "chroot"},
    )
    assert result.returncode == 0, result.stdout
    for task in (plain, built):
        result = cli("tasks", "run", task, "--reference", "--store", tmp_path / "store")
        assert (result.stdout, "its image is prepared" in result.stderr) == ("pass\n", True)
    shutil.rmtree(tmp_path)


@pytest.mark.integration
def test_auto_takes_docker_for_an_image_and_builds_it_once_for_its_content(cli, engine, make_task, tmp_path):
    def built(task):
        result = cli("tasks", "run", task.path, "--script", script, "--image", f"a={BASE}", env={"DOCKER_HOST": engine})
        where, stamp = result.stderr.splitlines()[:2]  # the verifier's output follows
        assert where.startswith("sandbox: docker (it needs an image (Dockerfile line 3: RUN")
        return stamp

    (script := tmp_path / "show.sh").write_text("cat /stamp")
    files = {"environment/Dockerfile": "FROM a\nCOPY x /\nRUN date +%N > /stamp", "environment/x": "1"}
    first, moved = built(make_task(files)), built(make_task(files | {"instruction.md": "Other."}, "moved"))
    assert first == moved != built(make_task(files | {"environment/x": "2"}))


@pytest.mark.boxes("docker")
def test_a_build_that_needs_buildkit_or_takes_too_long(box, make_task):
    files = {
        "environment/Dockerfile": "FROM a\nWORKDIR /app\nCOPY --chmod=755 x /x\nRUN /x",
        "environment/x": "echo done > out.txt",
    }
    assert box.grade(make_task(files)).success
    slow = make_task(
        {"environment/Dockerfile": "FROM a\nRUN sleep 60", "task.toml": "environment.build_timeout_sec = 2"}, "b"
    )
    assert "raise build_timeout_sec" in box.grade(slow).reason


@pytest.mark.boxes("docker")
def test_work_is_shared_among_engines_and_goes_on_when_one_dies(box, make_task):
    async def containers_of_four(config):
        envs = [TaskEnv(make_task(), config) for _ in range(4)]
        await asyncio.gather(*(env.reset() for env in envs))
        with docker.APIClient(second) as api:
            count = len(api.containers())
        await asyncio.gather(*(env.close() for env in envs))
        return count

    with docker_engine() as (second, process):
        hosts = {"hosts": [second, box.engine], "spare": 0}
        assert asyncio.run(containers_of_four(box.config(make_task(), docker=hosts))) == 2
        process.terminate()
        process.wait()
        assert [box.grade(make_task(), reference=True, docker=hosts).outcome for _ in range(3)] == [
            "error",
            "pass",
            "pass",
        ]


@pytest.mark.boxes("docker")
def test_a_replacement_for_a_terminal_bench_base_starts_in_app(box, make_task):
    files = {"environment/Dockerfile": "FROM registry.example/t-bench/base:1\nRUN touch here\nWORKDIR /app\n"}
    assert box.texts(make_task(files), "pwd; ls") == ["/app\nhere"]
