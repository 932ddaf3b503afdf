import asyncio
import socket
import threading

import pytest

from termrise.configs.errors import UserError
from termrise.configs.sandbox import SandboxConfig
from termrise.envs.gate.gate import gate, play
from termrise.envs.tasks.read import read_task, read_tasks

BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 24))


def admission(task):
    return asyncio.run(gate(task, SandboxConfig()))


@pytest.mark.basic
def test_files_saved_on_windows_just_work(box, make_task):
    folder = make_task({"task.toml": "[metadata]\ncategory = 'files'\n"}, read=False)
    for file in filter(lambda path: path.is_file(), folder.rglob("*")):
        file.write_bytes(file.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    task = read_task(folder)
    assert (task.instruction, task.family, task.environment.layout.workdir) == (
        "Write done to out.txt.",
        "files",
        "/app",
    )
    assert box.grade(task, reference=True).success


@pytest.mark.parametrize(
    "line", ["memory = 2048", 'memory = "2GB"', 'memory = "2g"', 'memory = "2048m"', "memory_mb = 2048"]
)
def test_every_spelling_of_a_size_is_read(make_task, line):
    assert make_task({"task.toml": f"version = 1.0\n[environment]\n{line}"}).environment.memory_mb == 2048


def test_canary_lines_are_not_part_of_the_instruction(make_task):
    text = "<!-- a CANARY string -->\n# canary GUID 1\n\n# Title\nFeed the canary."
    assert make_task({"instruction.md": text}).instruction == "# Title\nFeed the canary."


def test_family_comes_from_family_then_category_then_source(make_task):
    manifests = [
        "[metadata]\nfamily = 'a'\ncategory = 'b'",
        "[metadata]\ncategory = 'b'",
        "[metadata]\ngeneration = 'x'",
    ]
    assert [make_task({"task.toml": text}).family for text in manifests] == ["a", "b", "tasks"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"task.toml": "a = 1\nb = = 2"}, "task.toml: not valid TOML: Invalid value (at line 2"),
        ({"task.toml": "[agent]\ntimeout_sec = 'long'"}, 'agent.timeout_sec: expected a number, got "long"'),
        ({"task.toml": "[environment]\nmemory = 'lots'"}, "environment.memory: expected a size"),
        ({"task.toml": None}, "has no task.toml"),
        ({"tests/test.sh": None}, "has no tests/test.sh"),
        ({"instruction.md": " "}, "instruction.md: is empty"),
        ({"instruction.md": b"caf\xe9"}, "save it as UTF-8"),
        ({"task.toml": "[environment]\nmemory = '1G'\nmemory_mb = 5"}, "memory and memory_mb differ"),
        ({"task.toml": "[[steps]]\nname = '../a'"}, "steps[0].name"),
        ({"task.toml": "a = " + "[" * 5000}, "nested too deeply; the limit is 50"),
        ({"task.toml": "a" + ".a" * 200_000 + " = 1"}, "nested too deeply; the limit is 50"),
        ({"instruction.md": "x" * 2**20 + "x"}, "over the limit of 1 MB"),
        ({"environment/docker-compose.yaml": BOMB}, "aliases expand past 100,000"),
        ({"environment/docker-compose.yaml": "[" * 500_000}, "nested too deeply"),
        ({"environment/docker-compose.yaml": "services: {main: {build: ../..}}"}, "build: is outside the task"),
        ({"environment/docker-compose.yaml": "services: {main: {environment: 3}}"}, "not as the compose format"),
        ({"environment/Dockerfile": "FROM a\nCOPY gone /app"}, 'line 2: COPY: environment/ has no "gone"'),
        ({"environment/Dockerfile": "FROM a\nCOPY ../tests /app"}, "outside environment/"),
    ],
)
def test_a_broken_task_is_named_and_does_not_stop_the_rest(make_task, files, message):
    make_task(name="good")
    tasks, broken = read_tasks([make_task(files, name="bad", read=False).parent])
    assert [task.name for task in tasks] == ["good"]
    assert [item.name for item in broken] == ["bad"]
    assert message in broken[0].reason


def test_a_link_out_of_the_task_is_refused(make_task, tmp_path):
    folder = make_task(read=False)
    (folder / "environment/key").symlink_to(tmp_path / "secret")
    with pytest.raises(UserError, match="links outside the task"):
        read_task(folder)


def test_a_simple_dockerfile_is_laid_out_as_docker_would(box, make_task):
    dockerfile = """# a comment
FROM debian:bookworm
ENV BASE=/srv NAME="two words" \\
    RAW='$BASE'
env OLD style value
WORKDIR ${BASE}
WORKDIR site
COPY a.txt renamed.txt
COPY *.txt ./all/
COPY --chmod=755 ["data", "/opt/data"]
COPY b.txt /opt
CMD ["bash"]
"""
    inputs = {f"environment/{name}": name for name in ("a.txt", "b.txt", "data/deep/c")}
    task = make_task({"environment/Dockerfile": dockerfile, **inputs})
    script = 'pwd; echo "$NAME|$RAW|$OLD"; find . /opt -type f | sort; stat -c %a /opt/data/deep/c'
    assert asyncio.run(play(task, box.config(task), script=script))[1].splitlines() == [
        "/srv/site",
        "two words|$BASE|style value",
        *("./all/a.txt", "./all/b.txt", "./renamed.txt", "/opt/b.txt", "/opt/data/deep/c"),
        "755",
    ]


def test_an_image_without_a_dockerfile_gets_the_folder_in_its_workdir(box, make_task):
    manifest = '[environment]\ndocker_image = "debian"\nworkdir = "/work"'
    task = make_task({"task.toml": manifest, "environment/Dockerfile": None, "environment/a.txt": "hello"})
    assert asyncio.run(play(task, box.config(task), script="cat /work/a.txt"))[1] == "hello"


def test_a_task_without_a_reference_is_admitted_unproven(make_task):
    result = admission(make_task({"solution/solve.sh": None}))
    assert (result.ok, result.proven) == (True, False)
    assert "unproven" in result.reason


SOLUTION = "echo done > out.txt"


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"tests/test.sh": "echo 1 > /logs/verifier/reward.txt"}, "doing nothing passes"),
        ({"tests/test.sh": "true", "solution/solve.sh": None}, "error when untouched"),
        ({"solution/solve.sh": "echo oops"}, "reference solution does not pass"),
        (
            {"solution/solve.sh": SOLUTION, "environment/x": SOLUTION, "environment/Dockerfile": "FROM a\nCOPY . /app"},
            "the agent can read solution/solve.sh",
        ),
        ({"environment/Dockerfile": "FROM a\nRUN make"}, "Dockerfile line 2: RUN"),
        ({"environment/Dockerfile": "FROM a\nCOPY Dockerfile /tests/x"}, "files at /tests/x"),
        ({"environment/docker-compose.yaml": "services: {db: {image: db}}"}, "side services (db), which the docker"),
        ({"environment/docker-compose.yaml": "services: {main: {privileged: true}}"}, "set sandbox.kind to harbor"),
        ({"task.toml": "[[environment.mcp_servers]]\nname = 'a'"}, "MCP servers"),
        ({"task.toml": "environment.os = 'windows'"}, "no sandbox can"),
        ({"task.toml": "agent.user = 'ada'"}, "it needs the user ada"),
        ({"tests/test.sh": "[ -e out.txt ] && r=1; echo ${r:-0} > /logs/verifier/reward.txt"}, "new files empty"),
        (
            {
                "tests/test.sh": "sh a.sh && r=1; echo ${r:-0} > /logs/verifier/reward.txt",
                "solution/solve.sh": "echo ls >> a.sh",
                "environment/a.sh": "false\n",
                "environment/Dockerfile": "FROM a\nWORKDIR /app\nCOPY a.sh .",
            },
            "only exits with 0",
        ),
        (
            {
                "tests/test.sh": (
                    "grep -q done out.txt && r=1; echo '== 2 skipped in 0.1s =='; "
                    "echo ${r:-0} > /logs/verifier/reward.txt"
                )
            },
            "every test was skipped",
        ),
    ],
)
def test_the_gate_rejects_with_a_reason(make_task, files, reason):
    result = admission(make_task(files))
    assert not result.ok
    assert reason in result.reason


def test_a_flaky_reference_is_rejected(make_task):
    """Its tests ask a server, which says yes only the first time."""
    with socket.create_server(("127.0.0.1", 0)) as server:

        def answer_once():
            server.accept()[0].close()
            server.close()

        threading.Thread(target=answer_once, daemon=True).start()
        ask = f"grep -q done out.txt && (: >/dev/tcp/127.0.0.1/{server.getsockname()[1]}) && r=1"
        task = make_task({"tests/test.sh": f"{ask}; echo ${{r:-0}} > /logs/verifier/reward.txt"})
        result = asyncio.run(gate(task, SandboxConfig(network={"verifier": "host"})))
    assert result.reason.startswith("flaky: the reference solution passed, and then failed on run 2")


def test_an_admission_is_remembered_until_the_task_changes(make_task, tmp_path):
    config = SandboxConfig(store=str(tmp_path / "store"))
    assert asyncio.run(gate(make_task(), config)).ok
    (record,) = (tmp_path / "store/audits").rglob("*.json")
    record.write_text(record.read_text().replace('"checks": 0', '"checks": 7'))
    assert asyncio.run(gate(make_task(), config)).checks == 7
    assert asyncio.run(gate(make_task(), config, fresh=True)).checks == 0
    assert not asyncio.run(gate(make_task({"solution/solve.sh": "true"}), config)).ok


def test_a_quick_admission_is_remembered_and_does_not_pass_for_an_audit(make_task, tmp_path):
    config = SandboxConfig(store=str(tmp_path / "store"))
    assert asyncio.run(gate(make_task(), config, 0)).ok
    (record,) = (tmp_path / "store/audits").rglob("*.json")
    record.write_text(record.read_text().replace('"checks": 0', '"checks": 7'))
    assert asyncio.run(gate(make_task(), config, 0)).checks == 7
    assert asyncio.run(gate(make_task(), config)).checks == 0


@pytest.mark.boxes("overlay", "docker")
def test_a_solution_that_a_build_hides_in_the_image_is_found(box, make_task):
    dockerfile = f"FROM a\nWORKDIR /app\nRUN printf '{SOLUTION}' > /usr/share/notes"
    result = box.gate(make_task({"solution/solve.sh": SOLUTION, "environment/Dockerfile": dockerfile}))
    assert result.reason == "the agent can read solution/solve.sh, as /usr/share/notes"


def test_a_sound_task_passes_the_audit(box, make_task):
    assert box.gate(make_task()).proven
