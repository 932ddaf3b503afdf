import asyncio

import pytest

from termrise.configs.errors import UserError
from termrise.configs.schema import Sandbox
from termrise.envs.tasks.gate import gate, play
from termrise.envs.tasks.read import read_task, read_tasks


def admission(task):
    return asyncio.run(gate(task, Sandbox()))


def test_files_saved_on_windows_just_work(make_task):
    folder = make_task({"task.toml": "[metadata]\ncategory = 'files'\n"}, read=False)
    for file in filter(lambda path: path.is_file(), folder.rglob("*")):
        file.write_bytes(file.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    task = read_task(folder)
    assert (task.instruction, task.family, task.workdir) == ("Write done to out.txt.", "files", "/app")
    assert admission(task).proven


@pytest.mark.parametrize(
    "line", ["memory = 2048", 'memory = "2GB"', 'memory = "2g"', 'memory = "2048m"', "memory_mb = 2048"]
)
def test_every_spelling_of_a_size_is_read(make_task, line):
    assert make_task({"task.toml": f"version = 1.0\n[environment]\n{line}"}).memory_mb == 2048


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


def test_a_simple_dockerfile_is_laid_out_as_docker_would(make_task):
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
    assert asyncio.run(play(task, Sandbox(), script=script))[1].splitlines() == [
        "/srv/site",
        "two words|$BASE|style value",
        *("./all/a.txt", "./all/b.txt", "./renamed.txt", "/opt/b.txt", "/opt/data/deep/c"),
        "755",
    ]


def test_an_image_without_a_dockerfile_gets_the_folder_in_its_workdir(make_task):
    manifest = '[environment]\ndocker_image = "debian"\nworkdir = "/work"'
    task = make_task({"task.toml": manifest, "environment/Dockerfile": None, "environment/a.txt": "hello"})
    assert asyncio.run(play(task, Sandbox(), script="cat /work/a.txt"))[1] == "hello"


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
        ({"environment/docker-compose.yaml": ""}, "side services"),
        ({"task.toml": "[[steps]]\nname = 'a'"}, "several steps"),
    ],
)
def test_the_gate_rejects_with_a_reason(make_task, files, reason):
    result = admission(make_task(files))
    assert not result.ok
    assert reason in result.reason
