"""Preparing many tasks: shared steps, remembered failures, caches of packages, and room on the node."""

import asyncio
import io
import json
import os
import shutil
import subprocess
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from engine import ARCHIVE, BASE
from termrise.configs.sandbox import SandboxConfig
from termrise.envs.gate.gate import play
from termrise.envs.runtime import scratch
from termrise.envs.runtime.images.failures import Failures, kept_s
from termrise.envs.runtime.images.installs import find_installs
from termrise.envs.runtime.images.packages import find_packages
from termrise.envs.runtime.images.prepare import Preparer
from termrise.envs.runtime.images.source import ImageError, agent_source, verifier_source
from termrise.envs.runtime.images.store import Store
from termrise.envs.runtime.images.unpack import unpacked
from termrise.envs.sandbox.choice import needs_preparing, prepared
from termrise.envs.tasks.plan import read_plan

TERMINAL_BENCH = "ghcr.io/laude-institute/t-bench/ubuntu-24-04:20250624"
ROOT = {"usr/bin/mkdir": b"", "usr/bin/chmod": b"", "bin": "usr/bin", "etc/site/conf.d/x": b"", "var/run": "/run"}


def tar_of(members):
    """`members` has each name's bytes, or its link as text."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as tar:
        for name, content in members.items():
            member, is_link = tarfile.TarInfo(name), isinstance(content, str)
            member.type, member.linkname = (tarfile.SYMTYPE, content) if is_link else (tarfile.REGTYPE, "")
            member.size = 0 if is_link else len(content)
            tar.addfile(member, None if is_link else io.BytesIO(content))
    return file.getvalue()


@pytest.fixture
def on_image(tmp_path):
    """Settings in which every base is a small image of these layers."""

    def make(*layers, **config):
        members = {f"{number}.tar": tar_of(layer) for number, layer in enumerate(layers or [ROOT])}
        description = {"config": config, "rootfs": {"diff_ids": [f"sha256:{name}" for name in members]}}
        members["manifest.json"] = json.dumps([{"Config": "c", "Layers": list(members)}]).encode()
        archive = tmp_path / f"image-{len(list(tmp_path.glob('*.tar')))}.tar"
        archive.write_bytes(tar_of(members | {"c": json.dumps(description).encode()}))
        return SandboxConfig(store=str(tmp_path / "store"), images={"*": str(archive)})

    return make


def image_of(task, config):
    Preparer(config).prepare(task)
    return Store(config).find(agent_source(task.environment))


def test_a_tasks_own_lines_are_worked_out_from_what_the_image_holds(make_task, on_image):
    lines = """FROM a
RUN mkdir -p data/in /var/run/app && mkdir data/out
ENV PATH=/opt/bin:$PATH B=$A
COPY x /etc/site/conf.d
COPY x /etc/gone
COPY x /bin/
COPY x data/in
RUN chmod +x data/in/x"""
    config = on_image(ROOT | {"etc/gone/y": b""}, {"etc/.wh.gone": b""}, Env=["A=1", "PATH=/bin"], WorkingDir="/w")
    task = make_task({"environment/Dockerfile": lines, "environment/x": ""})
    assert needs_preparing(task, config)
    settings = image_of(task, config).settings
    assert (settings.env, settings.workdir) == ({"A": "1", "PATH": "/opt/bin:/bin", "B": "1"}, "/w")
    assert [(copy.destination, bool((copy.mode or 0) & 0o111)) for copy in settings.copies] == [
        *((path, False) for path in ("/w/data/in", "/run/app", "/w/data/out")),
        *((path, False) for path in ("/etc/site/conf.d/x", "/etc/gone", "/usr/bin/x", "/w/data/in/x")),
        ("/w/data/in/x", True),
    ]
    other = make_task({"environment/Dockerfile": "FROM a\nRUN mkdir /other"}, "other")
    assert (needs_preparing(other, config), Preparer(config).prepare(other)) == (False, False)


@pytest.mark.parametrize(
    ("line", "config"),
    [
        ("RUN mkdir /etc", {}),
        ("RUN mkdir /no/parent", {}),
        ("RUN mkdir -p /usr/bin/chmod", {}),
        ("RUN chmod 755 /etc/site", {}),
        ("RUN mkdir -p /a/{b,c}", {}),
        ("ENV PATH=/nowhere\nRUN mkdir /a", {}),
        ("RUN mkdir /a", {"User": "ada"}),
        ("RUN mkdir /a", {"Shell": ["python", "-c"]}),
        ("WORKDIR /a", {"OnBuild": ["COPY . /src"]}),
    ],
)
def test_lines_whose_effect_on_the_image_is_not_sure_are_not_taken_for_prepared(make_task, on_image, line, config):
    config = on_image(**config)
    Preparer(config).prepare(make_task({"environment/Dockerfile": "FROM debian\nWORKDIR /app"}, "plain"))
    assert not prepared(make_task({"environment/Dockerfile": f"FROM debian\nENV A=$A\n{line}"}), config)


@pytest.mark.parametrize(
    "files",
    [
        {"environment/Dockerfile": f"FROM {TERMINAL_BENCH}"},
        {"environment/Dockerfile": f"FROM {TERMINAL_BENCH}\nCOPY x /app", "environment/x": ""},
        {"environment/Dockerfile": None, "task.toml": f"environment.docker_image = '{TERMINAL_BENCH}'"},
    ],
)
def test_a_replacement_for_a_terminal_bench_base_starts_in_app_without_a_builder(make_task, on_image, files):
    settings = image_of(make_task(files), on_image()).settings
    assert settings.workdir == "/app"
    assert [copy.destination for copy in settings.copies] == ["/app/x"] * ("environment/x" in files)


@pytest.mark.parametrize("lines", ["", "COPY x /opt"])
def test_a_task_leaves_the_hosts_programs_only_when_it_is_prepared_itself(make_task, on_image, tmp_path, lines):
    held = make_task({"environment/Dockerfile": f"FROM debian\nWORKDIR /app\n{lines}", "environment/x": ""})
    other = make_task({"environment/Dockerfile": "FROM debian\nRUN mkdir /data"}, "other")
    Preparer(on_image()).prepare(other)
    config = SandboxConfig(store=str(tmp_path / "store"))
    assert (prepared(other, config), prepared(held, config), needs_preparing(held, config)) == (True, False, False)
    Preparer(config).prepare(held)
    assert prepared(held, config)

    shutil.rmtree(tmp_path / "store/claims")  # which leaves a store as the first release wrote it
    (record,) = tmp_path.glob("store/images/*.json")
    record.write_text(
        json.dumps({key: value for key, value in json.loads(record.read_text()).items() if key != "shared"})
    )
    assert prepared(held, config)


def test_a_task_on_a_known_image_still_needs_its_references_packages(make_task, on_image):
    Preparer(config := on_image()).prepare(make_task(name="other"))
    task = make_task({"solution/solve.sh": "pip install six"})
    assert (prepared(task, config), needs_preparing(task, config)) == (True, True)


def test_steps_are_the_same_whatever_the_comments_and_the_tasks_own_lines(make_task):
    first = "FROM a\nARG V=1\nRUN one\nRUN mkdir /x\nRUN two\nRUN mkdir /first\nCOPY . /app\nRUN three"
    second = "# another\nFROM a\n\nARG V=1\nrun   one\nRUN mkdir /x\nRUN \\\n two\nWORKDIR /second"
    plans = [
        read_plan(make_task({"environment/Dockerfile": t}, t[-5:]).environment.dockerfile) for t in (first, second)
    ]
    assert plans[0].steps == plans[1].steps
    assert plans[0].steps[1] == "FROM previous\nARG V=1\nRUN mkdir /x\nRUN two\n"
    assert plans[0].own_text == "FROM previous\nARG V=1\nRUN mkdir /first\nCOPY . /app\nRUN three\n"


def test_the_keys_of_stored_images_stay_as_they_were_released(make_task):
    script = "apt-get install -y jq\npip install -U six==1.17.0\nuv venv\nuv pip install pytest"
    task = make_task({"environment/Dockerfile": "FROM a\nRUN make", "tests/test.sh": script})
    keys = agent_source(task.environment).key, verifier_source(task.environment, task.steps[0]).key
    assert keys == ("d73c6d3d2d88a305ec0c187fa11ce724", "26a432b81ea690df71648348e598c467")


def test_old_roots_make_room_unless_they_are_in_use(make_task, on_image, tmp_path, monkeypatch):
    (node := tmp_path / "node").mkdir()
    monkeypatch.setattr(scratch, "lasting_folder", lambda: node)

    os.mkfifo(tmp_path / "pipe")  # as the host's /dev/stderr may be

    def root(number):
        config = on_image(ROOT, {"own": b"%d" % number, "dev/stderr": str(tmp_path / "pipe")}).model_copy(
            update={"max_unpacked": 2}
        )
        return unpacked(image_of(make_task(), config), Store(config))

    held = root(0)
    paths = [Path(str(root(number))) for number in (1, 2, 3)]
    assert [path.exists() for path in (held, *paths)] == [True, False, True, True]
    assert len([path for path in node.glob("layer-*") if path.is_dir()]) == 2
    assert (held / "usr/bin/mkdir").samefile(paths[2] / "usr/bin/mkdir")
    assert ((root(1) / "own").read_text(), (held / "etc/site/conf.d/x").stat().st_nlink) == ("1", 1)


@pytest.mark.parametrize(
    ("log", "later_s", "changes", "tries"),
    [
        ("E: Unable to locate package x", 86400, {}, 1),
        ("E: Unable to locate package x", 8 * 86400, {}, 2),
        ("E: Unable to locate package x", 0, {"images": {"a": "b"}}, 2),
        ("Temporary failure resolving 'mirror'\nE: Unable to locate package x", 0, {}, 2),
        ("write /layer: no space left on device", 0, {}, 2),
        ("curl: (22) The requested URL returned error: 503", 0, {}, 2),
    ],
)
def test_only_a_failure_that_would_come_again_is_believed(
    make_task, tmp_path, monkeypatch, log, later_s, changes, tries
):
    source, tried, now = agent_source(make_task().environment), [], time.time()
    for keys, clock in (({}, now), (changes, now + later_s)):
        monkeypatch.setattr(time, "time", lambda clock=clock: clock)
        failures = Failures(SandboxConfig(store=str(tmp_path / "store"), **keys))
        with pytest.raises(ImageError, match="it failed"), failures.remembering(source, 600):
            tried.append(clock)
            raise ImageError("it failed", kept_s(log))
    assert (len(tried), failures.reason(source)) == (tries, "it failed")


WHEEL = "pip wheel -w /opt/termrise/wheels"


@pytest.mark.parametrize(
    ("script", "fetched"),
    [
        ("pip install --no-index --find-links /app/wheels mylib", None),
        ("uv pip install --index-url http://localhost:8080/simple mylib", None),
        ("pip install --target /tmp/x six", f"{WHEEL} six || exit"),
        ("pip install --prefix=deps -qU --upgrade-strategy eager six", f"{WHEEL} six || exit"),
        ("pip install --cache-dir /tmp/c six", f"{WHEEL} six && pip install six || exit"),
        ("uv pip install --target deps six", "in_venv uv pip install six || exit"),
        ("pip install -f /app/dist a b", f"{WHEEL} a b && pip install a b\n{WHEEL} a\n{WHEEL} b"),
        ("export PIP_FIND_LINKS=/app/dist\npip install a", f"{WHEEL} a && pip install a\n{WHEEL} a"),
    ],
)
def test_a_verifier_may_install_the_agents_work_or_install_elsewhere(make_task, tmp_path, script, fetched):
    if installs := find_installs(make_task({"tests/test.sh": script}).steps[0].tests):
        installs.write(tmp_path / "cache")
    lines = installs and (tmp_path / "cache/commands.sh").read_text().splitlines()
    assert (lines and "\n".join(line for line in lines if "--version" not in line)) == fetched


def test_only_public_names_are_read_from_a_reference(make_task):
    script = """sudo apt-get install -y jq ./answer.deb
python3 -m pip install --target out 'six>=1.16' git+https://example.org/answer answer.whl -r /app/needs.txt
pip install --no-index answer
uv run --with rich answer.py"""
    packages = find_packages(make_task({"solution/solve.sh": script, "environment/needs.txt": "idna==3.7"}))
    assert (packages.debian, packages.python) == (("jq",), (("idna==3.7", "six>=1.16"), ("rich",)))


@pytest.fixture(params=["docker", "buildah"])
def builder(request, tmp_path):
    """The options and the variables with which `termrise tasks` uses this builder."""
    store = ["--store", tmp_path / "store", "--json"]
    if request.param == "docker":
        yield [*store, "--image", f"*={BASE}"], {"DOCKER_HOST": request.getfixturevalue("engine")}
    else:
        storage = f'[storage]\ndriver="overlay"\ngraphroot="{tmp_path}/g"\nrunroot="{tmp_path}/r"'
        (settings := tmp_path / "storage.conf").write_text(storage)
        yield [*store, "--image", f"*={ARCHIVE}"], {"CONTAINERS_STORAGE_CONF": str(settings)}
    shutil.rmtree(tmp_path)


@pytest.mark.integration
@pytest.mark.slow
def test_processes_that_share_a_store_build_a_common_step_once(cli, builder, make_task, tmp_path):
    def task(name, lines):
        text = f"FROM a\nRUN date +%N > /stamp\n{lines}\nWORKDIR /app\nCOPY {name} ."
        return make_task({"environment/Dockerfile": text, f"environment/{name}": ""}, name)

    options, env = builder
    tasks = [task("a", "RUN mkdir -p /app/1"), task("b", "RUN touch /b"), task("c", "COPY c /\nRUN rm /c")]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda task: cli("tasks", "prepare", task.path, *options, env=env), tasks))
    assert [result.returncode for result in results] == [0, 0, 0], results
    before, config = sorted(tmp_path.glob("store/*/*.*")), SandboxConfig(store=str(tmp_path / "store"))
    tasks.append(task("d", "RUN mkdir -p /app/2"))
    assert not Preparer(config).prepare(tasks[-1])
    assert sorted(tmp_path.glob("store/*/*.*")) == before
    seen = [asyncio.run(play(task, config, script="cat /stamp; ls"))[1].split() for task in tasks]
    assert seen == [[seen[0][0], *names] for names in ("1a", "b", "c", "2d")]


@pytest.mark.integration
@pytest.mark.slow
def test_a_failed_build_is_listed_and_not_tried_again_unasked(cli, builder, make_task, tmp_path):
    def reason(*more):
        return json.loads(cli("tasks", "prepare", task.path, *options, *more, env=env).stdout)["reason"]

    options, env = builder
    task = make_task({"environment/Dockerfile": "FROM a\nRUN echo E: $(date +%N); exit 1"})
    first = reason()
    assert reason().startswith(f"{first} (remembered")
    assert json.loads(cli("tasks", "list", task.path, *options).stdout)["build_failure"] == first
    listed = " ".join(cli("tasks", "list", task.path, "--store", tmp_path / "store").stdout.split())
    assert ("the build failed" in listed, "prepare` on it" in listed) == (True, False)
    assert first not in reason("--retry")
    make_task({"environment/Dockerfile": "FROM a\nRUN sleep 617", "task.toml": "environment.build_timeout_sec = 20"})
    assert "raise build_timeout_sec" in reason()
    assert str(tmp_path) not in Path("/proc/mounts").read_text()
    assert "CONTAINERS_STORAGE_CONF" not in env or not subprocess.check_output(
        ["buildah", "ps", "-q"], env=os.environ | env
    )


@pytest.mark.boxes("overlay")
@pytest.mark.parametrize("kind", ["bubblewrap", "docker"])
def test_an_agent_without_a_network_can_install_what_the_reference_does(box, make_task, kind):
    install = "apt-get update && apt-get install -y jq && pip install six==1.17.0"
    use = "echo 1 | jq . && python3 -c 'import six'"
    files = {
        "environment/Dockerfile": "FROM a\nRUN pip uninstall -y six || true\nWORKDIR /app",
        "solution/solve.sh": f"# the secret\npip install six==0.0.404\n{install} && {use} && echo done > out.txt",
    }
    task = make_task(files)
    config = box.config(task).model_copy(update={"kind": kind})
    assert asyncio.run(play(task, config, reference=True))[0].success
    script = "command -v jq; python3 -c 'import six' 2>&1 | tail -1; grep -rlE 'the secret|six==0' /opt /etc /tmp"
    assert asyncio.run(play(task, config, script=script))[1].strip() == "ModuleNotFoundError: No module named 'six'"


@pytest.mark.boxes("overlay")
def test_a_verifiers_packages_are_fetched_with_the_variables_that_the_task_sets(box, make_task):
    shared = "FROM a\nRUN python3 -m venv /opt/venv\nWORKDIR /app\n"
    box.config(make_task({"environment/Dockerfile": shared}, "first"))
    test = "pip install idna==3.7 && /opt/venv/bin/python -c 'import idna'; echo $((! $?)) > /logs/verifier/reward.txt"
    task = make_task({"environment/Dockerfile": f"{shared}ENV PATH=/opt/venv/bin:$PATH", "tests/test.sh": test})
    image = Store(config := box.config(task)).find(verifier_source(task.environment, task.steps[0]))
    assert list(unpacked(image, Store(config)).glob("opt/venv/lib/*/site-packages/idna"))
    assert box.grade(task).success


@pytest.mark.boxes("overlay")
def test_a_task_whose_pip_is_broken_on_purpose_is_graded_by_whether_it_was_mended(box, make_task):
    pip, run = "/usr/lib/python3/dist-packages/pip", "pip install pytest==8.4.1\npython3 -m pytest /tests/test_it.py"
    files = {
        "instruction.md": "I cannot install packages with pip. Mend it.",
        "environment/Dockerfile": f"FROM a\nRUN mv {pip} /opt/pip && rm -r {pip[:-3]}*pytest*\nWORKDIR /app",
        "tests/test.sh": f"{run}\necho $((! $?)) > /logs/verifier/reward.txt",
        "tests/test_it.py": "def test_it():\n    import pip",
        "solution/solve.sh": f"mv /opt/pip {pip}",
    }
    config = box.config(task := make_task(files))
    verdicts = [asyncio.run(play(task, config, script=script))[0] for script in ("true", f"mv /opt/pip {pip}")]
    assert [verdict.outcome for verdict in verdicts] == ["fail", "pass"], verdicts
