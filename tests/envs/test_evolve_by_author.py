"""The author's replies here are scripted, and model-written."""

import asyncio
import gzip
import json
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

from engine import BASE, harbor_trials
from scripted import chat_server, proposing, scripted_author, solving, trajectory, writing
from termrise.configs.errors import MachineError, UserError
from termrise.configs.growth import EvolveConfig
from termrise.configs.schema import Recipe
from termrise.envs.logs.rows import Row
from termrise.envs.logs.write_atif import to_atif
from termrise.envs.progress import no_progress
from termrise.envs.synthesis.author.files import overview
from termrise.envs.synthesis.author.image import inputs_of_other_builds
from termrise.envs.synthesis.evolve.adopt import _convert
from termrise.envs.synthesis.evolve.duplicates import Duplicates, sketch_of_change
from termrise.envs.synthesis.evolve.folder import Evolution, yields
from termrise.envs.synthesis.evolve.roots import Measured, measure, select
from termrise.envs.tasks.read import read_task, read_tasks
from termrise.envs.trajectory import Verdict
from termrise.launch.report.contents import describe

EXAMPLES = Path(__file__).parents[2] / "examples/tasks"
TWO_STEPS = proposing(("a file", "act"), ("the result", "pack it"))


def evolution(out, url, held_out=(), sandbox=None, author=None, **keys):
    author = {"url": url, "retries": 0, "model": "m", "solver_attempts": 1} | (author or {})
    sandbox = {"store": str(out.parent / "store")} | (sandbox or {})
    recipe = Recipe(model={"name": "none"}, author=author, evolve={"directions": "length", **keys}, sandbox=sandbox)
    return Evolution(recipe, out, held_out)


def evolve(parent, out, queues, generations=1, **keys):
    server, asked = scripted_author(**{"Propose": [TWO_STEPS]} | queues)
    with server as url:
        (line,) = evolution(out, url, **keys).run([parent], generations, no_progress)
    return line, asked


def of(role, asked):
    return [text for text in asked if text.startswith(role)]


def rewarding(check):
    return f"#!/bin/bash\ncd /app\n{check} && r=1 || r=0\necho $r > /logs/verifier/reward.txt\n"


def version(instruction, solution, check, **more):
    files = {"instruction.md": instruction, "solution/solve.sh": f"#!/bin/bash\n{solution}\n"}
    return writing(files | {"tests/test.sh": rewarding(check)}, **more)


PACK = "echo done > out.txt; gzip -k out.txt"
PACKED = '[ "$(cat /app/out.txt)" = done ] && [ "$(gzip -dc out.txt.gz)" = done ]'
LONGER = version("Write done to out.txt, and a gzipped copy to out.txt.gz.", PACK, PACKED)


def test_a_child_passes_reviewer_judge_and_blind_solver_and_a_rerun_is_free(make_task, cli, tmp_path):
    parent = make_task({"task.toml": "[agent]\ntimeout_sec = 100\n"})
    server, asked = scripted_author(
        Propose=[proposing(("a file", "act"), ("any", "print a greeting")), TWO_STEPS],
        Review=[{"reason": "The greeting depends on nothing.", "accept": False}, {"reason": "Yes.", "accept": True}],
        Modify=['{"edits": [{"path": "instr', LONGER],
        Solve=[{"commands": ["date +%N; ls /task /tests /solution"]}, solving(PACK)],
    )
    with server as url:
        (line,) = evolution(tmp_path / "out", url).run([parent], 1, no_progress)
        paid = len(asked)
        (again,) = evolution(tmp_path / "again", url).run([parent], 1, no_progress)
        estimate = evolution(tmp_path / "out", url).estimate([parent], 4)
    roles = ["Propose", "Review", "Propose", "Review", "Modify", "That", "Judge", "Solve", "Solve"]
    assert [text.split()[0] for text in asked] == roles
    assert "The greeting depends on nothing." in asked[2]
    assert "-Write done to out.txt.\n" in asked[6]
    assert ("gzip -" in asked[8], asked[8].count("No such file")) == (False, 3)
    (child,) = line.children
    assert (child.parent, child.direction, child.generation) == ("task", "length", 1)
    assert 100 < child.steps[0].agent.timeout_s <= 200
    assert (paid, again.children[0].key, again.results[0]["tokens"]) == (len(asked), child.key, 18)
    assert (estimate.tasks, estimate.requests, estimate.tokens) == (3, 27, 54)
    assert cli("tasks", "reject", tmp_path / "out", child.name).returncode == 0
    ((_, shown),) = describe([tmp_path / "out"])["runs"][0]["lineages"]["longest"]
    assert (shown["tokens"], shown["solver_turns"], shown["rejected"]) == (18, 2, True)
    assert "+echo done > out.txt; gzip -k out.txt" in shown["difference"]
    assert "is rejected" in evolution(tmp_path / "out", url).run([parent], 2, no_progress)[0].ending


def test_an_author_patches_a_large_file_keeps_a_fixture_and_sees_the_failing_assertion(make_task, tmp_path):
    def check(value):
        return f'got=$(cat out.txt); [ "$got" = {value} ] || {{ echo "expected {value}, got $got"; false; }}'

    big = "".join(f"# line {number}\n" for number in range(3000))
    parent = make_task(
        {
            "instruction.md": "Follow the rules in README.md.",
            "environment/Dockerfile": "FROM debian:bookworm\nWORKDIR /app\nCOPY . .\n",
            "environment/README.md": "Write 0.25 to out.txt.\n",
            "solution/solve.sh": "cp /solution/core.sh /app/ && bash core.sh\n",
            "solution/core.sh": "echo 0.25 > out.txt\n",
            "tests/test.sh": big + rewarding(check("0.25")),
        }
    )
    work = "gzip -dc /app/rate.gz > out.txt"
    edits = [
        {"path": "environment/context/README.md", "old": "0.25", "content": "the number in rate.gz"},
        {"path": "solution/core.sh", "content": f"{work}\n"},
        {"path": "tests/a/b/draft.txt", "content": "It is removed with its folders."},
        {"path": "tests/test.sh", "old": check("0.25"), "content": check("0.5")},
        *({"path": path, "content": "RUN true"} for path in ("task.toml", "environment/Dockerfile")),
        {"path": "environment/docker-compose.yaml", "content": "services: {main: {privileged: true}}"},
    ]
    fixture = "mkdir -p /task/environment/over-image/app && echo 0.50 | gzip > /task/environment/over-image/app/rate.gz"
    escapes = f"echo 'RUN id' >> /task/environment/Dockerfile; ln -s {tmp_path} /task/tests/link; rm /task/task.toml"
    turns = [
        {"edits": edits, "commands": ["sed -n 2000p /task/tests/test.sh", fixture, escapes], "notes": "Remember me."},
        {"commands": ["bash /solution/solve.sh && sed s/^/made-/ out.txt; rm -r /task/tests/a"], "test": "reference"},
        writing({}, edits=[{"path": "tests/test.sh", "old": check("0.5"), "content": check("0.50")}]),
    ]
    line, asked = evolve(parent, tmp_path / "out", {"Modify": turns, "Solve": [solving(work)]})
    first, second, third = of("Modify", asked)
    assert ("cannot add a RUN line" in first, "no network" in first, "# line 1999" in first) == (True, True, False)
    assert ("# line 1999" in second, second.count("Not made"), "Remember me." in third) == (True, 3, True)
    assert {"environment/Dockerfile", "tests/link", "task.toml"} <= set(second.partition("were not kept")[2].split())
    assert ("made-0.50" in third, "expected 0.5, got 0.50" in third) == (True, True)
    (child,) = line.children
    assert gzip.decompress((child.path / "environment/over-image/app/rate.gz").read_bytes()) == b"0.50\n"
    assert "RUN" not in (child.path / "environment/Dockerfile").read_text()
    assert sorted(path.name for path in (child.path / "tests").iterdir()) == ["test.sh"]


WEAK = version(
    "Write done to out.txt, and a gzipped copy to out.txt.gz.", PACK, "grep -q done out.txt && [ -s out.txt.gz ]"
)
UNPACKED = {"flaw": "It does not compress.", "script": "bash /solution/solve.sh; cp out.txt out.txt.gz"}
REFUSALS = {
    "no file differs": {"Modify": [writing({})]},
    "parent's reference solution passes": {"Modify": [writing({"instruction.md": "Please write done to out.txt."})]},
    "a wrong solution passes the tests: It does not compress.": {
        "Modify": [WEAK],
        "Judge": [{"answer": {"reason": "Yes.", "accept": True, "wrong": [UNPACKED]}}],
    },
    "fails the rubric: It asks more.": {"Judge": [{"answer": {"reason": "It asks more.", "accept": False}}]},
    "a solver cannot pass it": {"Solve": [solving("echo done > out.txt")]},
    "the reviewer rejected the plan": {"Review": [{"reason": "Dull.", "accept": False}]},
    "no usable reply": {"Modify": ['{"edits": [{"path": "../escape", "content": "x"}]}']},
    "gave up its plan: It needs two users.": {
        "Modify": [{"answer": {"summary": "It needs two users.", "give_up": True}}]
    },
    "check what each of": {
        "Modify": [version("Write done to out.txt, and a gzipped copy to out.txt.gz.", PACK, "[ -e out.txt.gz ]")]
    },
    "no answer in 2 turns": {"Modify": [{"commands": ["true"]}]},
    "one lineage with the held-out": {},
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_a_lineage_ends_with_its_reason_and_nothing_half_written(reason, make_task, tmp_path):
    parent, queues = make_task(), {"Modify": [LONGER]} | REFUSALS[reason]
    keys = {"reviews": 1, "repairs": 0, "trials": 1, "held_out": [parent] * ("held-out" in reason)}
    line, _ = evolve(parent, tmp_path / "out", queues, sandbox={"store": None}, **keys)
    assert reason in line.ending
    assert yields(line.results) == {"length": {"tried": 1, "accepted": 0}}
    assert (read_tasks([tmp_path / "out"]), list(tmp_path.rglob("escape"))) == (([], []), [])


def test_an_easier_child_is_refused_although_the_judge_accepts_anything(tmp_path):
    done = "echo done > /app/done.txt"
    easier = version("Write done to /app/done.txt.", done, '[ "$(cat /app/done.txt)" = done ]')
    queues = {"Modify": [easier], "Solve": [solving(done)]}
    line, _ = evolve(read_task(EXAMPLES / "backup-settings"), tmp_path / "out", queues, repairs=0)
    assert "it is easier" in line.ending


def test_likeness_is_of_the_change_and_the_overview_is_bounded(make_task):
    def generation(number, name, rule=None):
        rules = [" ".join(f"w{n}x{word}" for word in range(12)) for n in (*range(40 + number - 1), rule or 39 + number)]
        return make_task({"instruction.md": "\n".join(rules)}, name=name)

    def born(parent, child):
        metadata = f'[metadata]\nparent = "{parent.name}"\nchange = "{sketch_of_change(parent.path, child.path)}"\n'
        (child.path / "task.toml").write_text(metadata)
        return read_task(child.path)

    duplicates, line = Duplicates(), [generation(0, "g0")]
    for number in range(1, 16):
        duplicates.add(line[-1])
        line.append(born(line[-1], generation(number, f"g{number}")))
        assert duplicates.of(line[-1]) is None
    assert duplicates.of(born(line[2], generation(3, "again"))) == "g3"
    crowded = make_task({f"environment/{number}.txt": "word " * 2000 for number in range(300)}, name="crowded")
    assert len(overview(crowded.path)) < 50_000


@pytest.mark.parametrize("by", ["a model", "the author"])
def test_a_root_without_a_reference_gets_one_from_a_verified_pass(by, make_task, tmp_path):
    parent = make_task({"solution/solve.sh": None})
    known = "printf done | tee out.txt" if by == "a model" else "echo unrepeatable"
    attempts = [replace(trajectory("Go.", "true"), verdict=Verdict("fail")), trajectory("Go.", known)]
    server, asked = scripted_author(Propose=[401], Solve=[solving("echo done | tee out.txt")])
    with server as url, pytest.raises(MachineError, match=r"check author\.url"):
        run = evolution(tmp_path / "out", url)
        run.evolver.measured = measure(Row("row", to_atif(attempt, "m")) for attempt in attempts)
        run.run([parent], 1, no_progress)
    assert (known if by == "a model" else "echo done | tee out.txt") in of("Propose", asked)[0]
    assert len(of("Solve", asked)) == (by == "the author")


def test_a_broken_lineage_stops_no_other_and_the_budget_loses_no_reply(make_task, tmp_path):
    tasks = [make_task({"solution/solve.sh": "true"}, name="broken"), make_task(name="sound")]
    server, asked = scripted_author(Propose=[TWO_STEPS], Modify=[LONGER], Solve=[solving(PACK)])
    with server as url:
        with pytest.raises(MachineError, match=r"author\.token_budget"):
            evolution(tmp_path / "out", url, author={"token_budget": 6}).run(tasks, 1, no_progress)
        broken, sound = evolution(tmp_path / "out", url).run(tasks, 1, no_progress)
    assert ("the gate rejects it" in broken.ending, len(sound.children), len(asked)) == (True, 1, 5)


def test_a_mistake_in_the_authors_settings_is_no_fault_of_a_task(make_task, tmp_path):
    with chat_server(str, models=("a", "b")) as url, pytest.raises(UserError, match=r"author\.model"):
        evolution(tmp_path / "out", url, author={"model": ""}).run([make_task()], 1, no_progress)


def test_roots_are_hard_sound_and_balanced_across_domains(make_task):
    names = ["a1", "a2", "a3", "a4", "b1", "b2", "b3", "c1"]
    measured = dict.fromkeys(names, Measured(8, 4, 240)) | {"a1": Measured(8, 5, 240), "b1": Measured(8, 0, 239)}
    examined = []

    async def why_unfit(task):
        examined.append(task.name)
        return measured[task.name].why_too_easy(EvolveConfig())

    task = make_task()
    tasks, domains = [replace(task, name=name) for name in names], {name: name[0] for name in names}
    chosen, reasons = asyncio.run(select(tasks, domains, 4, why_unfit))
    assert (sorted(task.name for task in chosen), sorted(reasons)) == (["a2", "a3", "b2", "c1"], ["a1", "b1"])
    assert "a4" not in examined


def test_the_command_estimates_and_selects(cli, make_task, tmp_path):
    for name in ("vague", "sound"):
        make_task({"instruction.md": f"Write done to out.txt, {name}."}, name=name)
    verdicts = [lambda question: {"answer": {"reason": "So.", "accept": "sound." in question}}]
    server, asked = scripted_author(Assess=verdicts, Propose=[proposing(("a file", "act"))])
    with server as url:
        command = ["tasks", "evolve", tmp_path / "tasks", "--out", tmp_path / "out", "--author", url, "--json"]
        dry = cli(*command, "--generations", 3, "--dry-run")
        assert ("up to 6 tasks" in dry.stderr, asked, (tmp_path / "out").exists()) == (True, [], False)
        result = cli(*command, "--select", 2)
    assert [json.loads(line)["name"] for line in result.stdout.splitlines()] == ["sound"]
    assert "1 tasks were not selected: it fails the rubric" in result.stderr


TB1 = {
    **dict.fromkeys(("task.toml", "instruction.md", "environment/Dockerfile", "solution/solve.sh", "tests/test.sh")),
    "task.yaml": "instruction: Write done to out.txt.\nmax_agent_timeout_sec: 100\n",
    "Dockerfile": "FROM debian:bookworm\nWORKDIR /app\nCOPY given.txt .\n",
    "given.txt": "given\n",
    "docker-compose.yaml": "services: {client: {build: {dockerfile: Dockerfile}, command: [sh, -c, sleep infinity]}}",
    "solution.sh": "echo done > out.txt\n",
    "run-tests.sh": "python3 -m pytest $TEST_DIR/test_outputs.py -rA\n",
    "tests/test_outputs.py": "def test_out():\n    assert open('/app/out.txt').read() == 'done\\n'\n",
}
COPY_NEW = {
    "instruction.md": "Write done to out.txt, and copy new.txt to copy.txt.",
    "solution/solve.sh": "echo done > out.txt; cat given.txt >/dev/null && cp new.txt copy.txt\n",
    "environment/over-image/app/new.txt": "new\n",
}


@pytest.mark.boxes("host")
def test_a_terminal_bench_1_task_evolves(box, has_pytest, make_task, tmp_path):
    tests = TB1["tests/test_outputs.py"] + "def test_copy():\n    assert open('/app/copy.txt').read() == 'new\\n'\n"
    queues = {"Modify": [writing(COPY_NEW | {"tests/test_outputs.py": tests})]}
    line, _ = evolve(make_task(TB1), tmp_path / "out", queues | {"Solve": [solving(COPY_NEW["solution/solve.sh"])]})
    (child,) = line.children
    names = sorted(path.name for path in (child.path / "environment").iterdir())
    assert names == ["Dockerfile", "docker-compose.yaml", "given.txt", "over-image"]


def test_a_published_image_becomes_the_base_of_a_dockerfile(make_task, tmp_path):
    _convert(make_task({"task.toml": '[environment]\ndocker_image = "org/task:1"\n'}), tmp_path / "copy", on_image=True)
    assert tomllib.loads((tmp_path / "copy/task.toml").read_text()) == {"environment": {}}
    assert (tmp_path / "copy/environment/Dockerfile").read_text() == "FROM org/task:1\n"


def test_what_another_build_may_run_is_not_the_authors_to_edit(make_task):
    built = "FROM debian:bookworm\nCOPY setup.sh /\nRUN bash /setup.sh\nCOPY . /tests\nRUN chmod +x /tests/test.sh\n"
    separate = {"task.toml": '[verifier]\nenvironment_mode = "separate"\n', "tests/Dockerfile": built}
    beside = {"environment/docker-compose.yaml": "services: {db: {build: ./db}}"}
    tasks = [make_task(files, name=f"t{number}") for number, files in enumerate(({}, separate, beside))]
    assert [list(inputs_of_other_builds(task)) for task in tasks] == [
        [],
        ["tests/setup.sh", "tests/setup.sh/*"],
        ["environment/*"],
    ]


@pytest.mark.integration
@pytest.mark.slow
def test_the_child_of_a_published_image_has_its_edits_also_in_harbor(engine, make_task, tmp_path):
    import docker

    (context := tmp_path / "image").mkdir()
    (context / "Dockerfile").write_text(f"FROM {BASE}\nWORKDIR /app\nRUN echo given | tee given.txt stale.txt\n")
    docker.DockerClient(engine).images.build(path=str(context), tag="published:1", network_mode="none", rm=True)
    parent = make_task({"task.toml": '[environment]\ndocker_image = "published:1"\n'})
    check = '[ "$(cat out.txt copy.txt given.txt | xargs)" = "done new given" ] && [ ! -e stale.txt ]'
    files = COPY_NEW | {"tests/test.sh": rewarding(check), "environment/image-changes.txt": "remove /app/stale.txt\n"}
    queues = {"Modify": [writing(files)], "Solve": [solving(COPY_NEW["solution/solve.sh"])]}
    line, _ = evolve(parent, tmp_path / "out", queues, sandbox={"docker": {"hosts": engine}}, repairs=0)
    assert (line.ending, [trial.reward for trial in harbor_trials(line.children[0].path, "oracle", engine)]) == (
        "",
        [1],
    )
