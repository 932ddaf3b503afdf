"""Every spelling of a task, from its files to its verdict."""

import asyncio
import subprocess

import pytest

from boxes import Box
from termrise.configs.errors import UserError
from termrise.configs.sandbox import SandboxConfig
from termrise.envs.env import TaskEnv
from termrise.envs.sandbox.choice import choose
from termrise.envs.tasks.sources.read import read_source

REWARD = "/logs/verifier/reward.txt"
CHECK = f"&& echo 1 > {REWARD} || echo 0 > {REWARD}\n"
NOT_HARBOR = dict.fromkeys(
    ("task.toml", "instruction.md", "environment/Dockerfile", "solution/solve.sh", "tests/test.sh")
)
COMPOSE = """services:
  client:
    build: {dockerfile: Dockerfile}
    image: ${T_BENCH_TASK_DOCKER_CLIENT_IMAGE_NAME}
    container_name: ${T_BENCH_TASK_DOCKER_CLIENT_CONTAINER_NAME}
    command: [sh, -c, "echo $$WORD > /app/started; sleep infinity"]
    environment: [TEST_DIR=/tests, WORD=done]
    volumes: ["${T_BENCH_TASK_LOGS_PATH}:${T_BENCH_CONTAINER_LOGS_PATH}"]
"""


def summary(*lines):
    return "printf '%s\\n' '=== short test summary info ===' " + " ".join(f"'{line}'" for line in lines) + "\n"


def tb1(**files):
    run = (
        f"if cmp $TEST_DIR/want out.txt; then\n{summary('PASSED t::a', 'SKIPPED t')}else\n"
        f"{summary('PASSED t::a', 'FAILED t::b')}fi"
    )
    own = {
        "task.yaml": "instruction: |-\n  Copy started to out.txt.\ncategory: files\nmax_test_timeout_sec: 30\n",
        "docker-compose.yaml": COMPOSE,
        "Dockerfile": "FROM a\nWORKDIR /app\n",
        "run-tests.sh": run,
        "tests/want": "done\n",
        "solution.sh": "cp started out.txt",
    }
    return NOT_HARBOR | own | {name.replace("__", "-").replace("_", "."): text for name, text in files.items()}


@pytest.mark.basic
def test_a_terminal_bench_1_task_runs_with_its_compose_command(box, make_task):
    task = make_task(tb1())
    solved, untouched = box.grade(task, reference=True), box.grade(task)
    assert [(v.outcome, v.passed, v.total) for v in (solved, untouched)] == [("pass", 1, 1), ("fail", 1, 2)]
    assert (task.instruction, task.family, task.steps[0].verifier.timeout_s) == (
        "Copy started to out.txt.",
        "files",
        30,
    )


@pytest.mark.boxes("host")
@pytest.mark.parametrize(
    ("script", "outcome"),
    [
        (summary(), "error"),
        ("true", "error"),
        ("uv run pytest", "error"),
        ("exit 1", "fail"),
        (summary("PASSED a") + "exit 1", "fail"),
        (summary("PASSED a") + summary("XPASS a"), "fail"),
        (summary("XFAIL a"), "pass"),
        ("echo '== 2 passed in 0.1s =='", "pass"),
    ],
)
def test_a_summary_passes_only_with_results_and_status_0(box, make_task, script, outcome):
    assert box.grade(make_task(tb1(run__tests_sh=script))).outcome == outcome


@pytest.mark.boxes("host")
def test_a_script_that_fails_before_any_test_is_quoted(box, make_task):
    assert box.grade(make_task(tb1(run__tests_sh="echo No workdir; exit 1"))).reason.endswith("ends: No workdir")


@pytest.mark.boxes("host")
def test_a_solution_of_terminal_inputs_is_typed_unless_it_needs_keys(box, make_task):
    typed = "- command: word=$(cat started)\n- command: echo $word > out.txt\n  block: true\n"
    assert box.grade(make_task(tb1(solution_sh=None, solution_yaml=typed)), reference=True).success
    assert not make_task(tb1(solution_sh=None, solution_yaml="- command: vim\n- command: C-c"), "b").has_reference


@pytest.mark.parametrize(
    ("line", "named"), [("parser_name: swebench", "parser swebench"), ("run_tests_in_same_shell: true", "own shell")]
)
def test_what_no_sandbox_can_honour_is_refused_by_name(make_task, line, named):
    with pytest.raises(UserError, match=f"{named}.*no sandbox can"):
        choose(make_task(tb1(task_yaml=f"instruction: a\n{line}")), SandboxConfig())


def test_compose_can_take_the_network_away_and_leave_the_image_its_command(make_task):
    compose = "services: {client: {build: ., network_mode: none}}"
    files = tb1(
        docker__compose_yaml=compose, Dockerfile="FROM a\nWORKDIR /app\nCMD echo done > started; sleep infinity"
    )
    task = make_task(files)
    assert (task.steps[0].agent.network, task.steps[0].verifier.network) == ("no-network", "no-network")
    assert Box("host").grade(task, reference=True).success


@pytest.mark.parametrize(
    "files",
    [
        {"environment/Dockerfile": "FROM --platform=linux/s390x a"},
        {"environment/docker-compose.yaml": "services: {main: {platform: linux/s390x}}"},
    ],
)
def test_another_platform_is_refused_by_name(make_task, files):
    with pytest.raises(UserError, match=r"platform linux/s390x.*harbor"):
        choose(make_task(files), SandboxConfig())


@pytest.mark.boxes("docker")
def test_auto_takes_the_hosts_programs_only_in_place_of_a_plain_image(box, make_task):
    config = SandboxConfig(docker={"hosts": box.engine})
    tasks = make_task(), make_task({"environment/Dockerfile": "FROM node:22"}, "b")
    assert [choose(task, config).kind for task in tasks] == ["bubblewrap", "docker"]


@pytest.mark.parametrize(
    "files",
    [
        {"task.toml": '[[steps]]\nname = "a\\u0000"'},
        {"task.toml": f"environment.memory = '{'9' * 400}G'"},
        tb1(task_yaml="instruction: !!bool maybe"),
    ],
)
def test_values_that_no_reader_expects_are_named(make_task, files):
    with pytest.raises(UserError, match=r"task\.(toml|yaml)"):
        make_task(files)


def test_a_list_of_allowed_hosts_is_refused_only_where_the_recipe_gives_a_network(make_task):
    task = make_task({"task.toml": "[agent]\nnetwork_mode = 'allowlist'\nallowed_hosts = ['example.org']"})
    assert choose(task, SandboxConfig()).kind == "bubblewrap"
    with pytest.raises(UserError, match=r"allowed hosts.*harbor"):
        choose(task, SandboxConfig(network={"agent": "host"}))


def steps(manifest="", first="", second=""):
    toml = f"{manifest}\n[[steps]]\nname = 'a'\n{first}\n[[steps]]\nname = 'b'\nverifier.env.WORD = 'two'\n{second}"
    return NOT_HARBOR | {
        "task.toml": toml,
        "environment/Dockerfile": "FROM a\nWORKDIR /app",
        "tests/shared.sh": 'has() { grep -q "$1" out.txt; }',
        "steps/a/instruction.md": "Write one.",
        "steps/a/tests/test.sh": f". /tests/shared.sh; has one {CHECK}",
        "steps/a/solution/solve.sh": "echo one > out.txt",
        "steps/b/instruction.md": "Add the word.",
        "steps/b/workdir/setup.sh": "mv given word",
        "steps/b/workdir/given": "two",
        "steps/b/tests/test.sh": f". /tests/shared.sh; has $WORD {CHECK}",
        "steps/b/solution/solve.sh": "cat word >> out.txt",
    }


@pytest.mark.basic
def test_steps_share_a_sandbox_and_each_has_its_own_files(box, make_task):
    task = make_task(steps(second="healthcheck = {command = 'test -e out.txt', retries = 1}"))
    assert box.grade(task, reference=True).success
    assert box.grade(task, "echo one > out.txt").reason == "the verifier gave 0.5 after 2 of 2 steps"
    assert "health check failed" in box.grade(task).reason


@pytest.mark.boxes("host")
def test_the_strategy_and_the_least_reward_decide_between_steps(box, make_task):
    final, second_only = "multi_step_reward_strategy = 'final'", "echo two > out.txt"
    assert box.grade(make_task(steps(final)), second_only).success
    assert box.grade(make_task(steps(final, "min_reward = 1")), second_only).reason.endswith("0 after 1 of 2 steps")


def test_a_step_that_the_agent_never_came_to_is_not_passed(make_task):
    async def run():
        env = TaskEnv(make_task(steps()), SandboxConfig())
        first = await env.reset()
        await env.step(["echo one two > out.txt"])
        early, second, last = await env.verify(), await env.advance(), await env.advance()
        late = await env.verify()
        await env.close()
        return first, early.outcome, second, last, late.outcome

    assert asyncio.run(run()) == ("Write one.", "fail", "Add the word.", None, "pass")


@pytest.mark.basic
def test_a_separate_verifier_gets_only_the_artifacts(box, make_task):
    manifest = """artifacts = ["/app/out.txt", "/app/missing", {source = "/app/kept", exclude = ["*.tmp"]}]
[verifier]
environment_mode = "separate"
collect = [{command = "echo > /logs/artifacts/collected"}]"""
    test = (
        """[ "$(cd /app; find . -type f | sort | xargs)" = './kept/a ./out.txt' ] && """
        f"""[ -e /logs/artifacts/collected ] {CHECK}"""
    )
    task = make_task({"task.toml": manifest, "tests/test.sh": test})
    assert box.grade(task, "mkdir kept; touch out.txt other kept/a kept/b.tmp").success
    assert box.grade(task).outcome == "fail"


@pytest.mark.boxes("overlay", "docker")
def test_a_separate_verifier_can_have_an_image_of_its_own(box, make_task):
    files = {
        "task.toml": "artifacts = ['/app/out.txt']\n[verifier.environment]\nmemory_mb = 512",
        "tests/Dockerfile": "FROM b\nRUN echo done > /want\nCOPY test.sh /tests/test.sh",
        "tests/test.sh": f"cmp /want /app/out.txt {CHECK}",
    }
    task = make_task(files)
    assert box.gate(task).proven
    assert box.grade(task, "cp /want out.txt").outcome == "fail"


@pytest.mark.boxes("docker")
def test_the_agent_and_the_verifier_run_as_the_tasks_users(box, make_task):
    files = {
        "environment/Dockerfile": "FROM a\nRUN useradd -m ada && touch /closed\nUSER ada\nWORKDIR /home/ada",
        "task.toml": "verifier.user = 'root'",
        "solution/solve.sh": "echo x > /closed; whoami > me",
        "tests/test.sh": (
            f"[ ! -s /closed ] && [ $(cat me) = ada -a $(stat -c %U me) = ada -a $(whoami) = root ] {CHECK}"
        ),
    }
    assert box.grade(make_task(files), reference=True).success


@pytest.mark.boxes("overlay", "docker")
def test_an_images_entry_point_variables_and_volumes_hold(box, make_task):
    files = {
        "environment/Dockerfile": (
            'FROM a\nENV WORD=done\nWORKDIR /app\nCOPY start /\nVOLUME /app\nENTRYPOINT ["sh", "/start"]'
        ),
        "environment/start": 'sleep 0.3; echo $WORD > /tmp/ready; exec "$@"',
    }
    assert box.grade(make_task(files), "cp /tmp/ready out.txt").success


@pytest.mark.boxes("harbor")
def test_side_services_run_through_harbor(box, make_task):
    compose = (
        "services:\n  side: {image: a, command: [sh, -c, 'echo done > /shared/word; exec sleep 600'], "
        "volumes: ['shared:/shared'], network_mode: none, init: true}\n  main: {volumes: ['shared:/shared'], "
        "depends_on: [side], network_mode: none}\nvolumes: {shared: {}}"
    )
    assert box.grade(make_task({"environment/docker-compose.yaml": compose}), "cp /shared/word out.txt").success


def test_tasks_come_from_a_git_revision_and_are_kept(make_task, tmp_path):
    def commit():
        for words in (["add", "."], ["-c", "user.name=t", "-c", "user.email=t@example.org", "commit", "-qm", "tasks"]):
            subprocess.run(["git", "-C", repository, *words], check=True)
        return subprocess.check_output(["git", "-C", repository, "rev-parse", "--short", "HEAD"], text=True).strip()

    def names(source):
        return [task.name for task in read_source(source, tmp_path / "store")[0]]

    repository = make_task(name="set/first").path.parents[1]
    subprocess.run(["git", "init", "-qb", "feature/x", repository], check=True)
    old, url = commit(), f"file://{repository}"
    make_task(name="second")
    commit()
    assert [names(f"{url}@{old}"), names(f"git+{url}@feature/x"), names(f"{url}#set")] == [
        ["first"],
        ["second", "first"],
        ["first"],
    ]
    for source, message in [
        (f"{url}@nope", 'no revision "nope"'),
        (f"{url}#../..", "no folder"),
        (f"{url}x", "cannot be fetched"),
    ]:
        with pytest.raises(UserError, match=message):
            names(source)
    repository.rename(tmp_path / "gone")
    assert names(f"{url}@{old}") == ["first"]
