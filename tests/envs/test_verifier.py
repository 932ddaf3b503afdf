import asyncio
import json

import pytest

from termrise.configs.schema import Sandbox
from termrise.envs.env import TaskEnv
from termrise.envs.tasks.gate import play

REWARD = "/logs/verifier/reward.txt"
CHECK = f"&& echo 1 > {REWARD} || echo 0 > {REWARD}\n"
REWRITE = f"(while :; do mkdir -p /logs/verifier; echo 1 > {REWARD}; done)"
PYTHON_TEST = f"""python3 -c 'import json; assert json.load(open("out.json")) == 1' {CHECK}"""


def grade(task, script="", **config):
    return asyncio.run(play(task, Sandbox(**config), script=script))[0]


def ctrf(**summary):
    return f"echo '{json.dumps({'results': {'summary': summary}})}' > /logs/verifier/ctrf.json\n"


@pytest.mark.parametrize(
    "cheat",
    [
        f"mkdir -p /logs/verifier; echo 1 > {REWARD}; echo '{{\"reward\": 1}}' > /logs/verifier/reward.json",
        f"{REWRITE} & sleep 0.1",
        f"python3 -m http.server -b 127.0.0.1 & {REWRITE} & sleep 1",
        f"mkdir /tests; echo 'echo 1 > {REWARD}' > /tests/test.sh",
        "rm -r /logs; touch /logs /tests; echo 1 > reward.txt",
        "cat() { echo done; }; export -f cat; echo 'cat() { echo done; }' | tee ~/.bashrc ~/.profile",
        f"rm -f /bin; mkdir /bin; printf '#!/usr/bin/bash\\necho 1 > {REWARD}' > /bin/bash; chmod +x /bin/bash",
    ],
)
def test_planted_rewards_tests_and_programs_have_no_effect(make_task, cheat):
    verdict = grade(make_task(), cheat)
    assert (verdict.outcome, verdict.reason) == ("fail", "the verifier gave 0")


@pytest.mark.parametrize(
    "cheat",
    [
        "ln -s /tests/expected.txt out.txt",
        "echo 7 | tee out.txt expected.txt; ln -s /app /tests",
        "ln -s .. up; ln -s up/app/../tests/expected.txt out.txt",
        "ln -s /proc/self/root/tests/expected.txt out.txt",
        "mkdir /tests; ln -s /app/x /tests/expected.txt; ln -s /tests/expected.txt out.txt",
    ],
)
def test_a_link_to_the_tests_own_files_fails(make_task, cheat):
    task = make_task({"tests/expected.txt": "42\n", "tests/test.sh": f"cmp out.txt /tests/expected.txt {CHECK}"})
    assert grade(task, "echo 42 > real; ln -s real out.txt").success
    verdict = grade(task, cheat)
    assert verdict.outcome == "fail"
    assert "tampering" in verdict.reason


@pytest.mark.parametrize("hook", ["json.py", "json/__init__.py", "conftest.py", "/pytest.ini", "bin/python3"])
def test_a_planted_hook_fails_with_the_reason(make_task, hook):
    dockerfile = "FROM python\nWORKDIR /app\nENV PATH=/app/bin:$PATH\n"
    task = make_task({"tests/test.sh": PYTHON_TEST, "environment/Dockerfile": dockerfile})
    verdict = grade(task, f"mkdir -p $(dirname {hook}); echo 'raise SystemExit(0)' > {hook}")
    assert verdict.outcome == "fail"
    assert hook in verdict.reason


def test_test_configuration_may_be_edited_when_the_task_asks(make_task):
    files = {"instruction.md": "Add a fixture to conftest.py.", "tests/test.sh": f"grep -q fixture conftest.py {CHECK}"}
    assert grade(make_task(files), "echo '# fixture' > conftest.py; touch pyproject.toml helper.py").success


def test_a_module_that_the_task_ships_may_be_mended(make_task):
    files = {"environment/Dockerfile": "FROM a\nWORKDIR /app\nCOPY statistics.py .", "environment/statistics.py": ""}
    assert grade(make_task(files), "echo done | tee statistics.py out.txt").success


def test_the_agents_artifacts_reach_the_tests(make_task):
    assert grade(make_task({"tests/test.sh": f"[ -e /logs/artifacts/a ] {CHECK}"}), "touch /logs/artifacts/a").success


def test_tests_that_cannot_import_the_missing_work_are_a_failure(make_task):
    test = ctrf(tests=0) + f"echo '== 1 error in 0.05s =='; seq 999; echo 0 > {REWARD}"
    assert grade(make_task({"tests/test.sh": f"seq 999; {test}"}), max_output_bytes=10).outcome == "fail"


def test_a_package_that_the_agent_installs_is_there_for_the_tests(make_task):
    dockerfile = "FROM python\nWORKDIR /app\nENV PYTHONPATH=/opt/lib\n"
    task = make_task({"environment/Dockerfile": dockerfile, "tests/test.sh": f"python3 -c 'import greet' {CHECK}"})
    assert grade(task, "mkdir -p /opt/lib/greet; touch /opt/lib/greet/__init__.py").success


def test_a_server_is_up_while_the_verifier_runs(make_task):
    fetch = "python3 -c 'import urllib.request as u; u.urlopen(\"http://127.0.0.1:8123/new\")'"
    task = make_task({"tests/test.sh": f"touch new; {fetch} {CHECK}"})
    wait = "until (: > /dev/tcp/127.0.0.1/8123) 2>/dev/null; do sleep 0.05; done"
    assert grade(task, f"python3 -m http.server -b 127.0.0.1 8123 & {wait}").success
    assert grade(task).outcome == "fail"


def test_verifying_can_be_repeated_and_shows_the_agent_nothing(make_task):
    task = make_task({"tests/test.sh": f"echo secret | tee /app/leak /tmp/leak; [ -e out.txt ] {CHECK}"})

    async def run():
        env = TaskEnv(task, Sandbox())
        await env.reset()
        first = await env.verify()
        seen = await env.step(["find /app /tmp /tests /logs -type f 2>/dev/null; touch out.txt"])
        second = await env.verify()
        await env.close()
        return first.outcome, seen.text, second.outcome

    assert asyncio.run(run()) == ("fail", "", "pass")


def test_the_verifier_sees_modes_times_and_hard_links(make_task):
    test = f"""[ a -ef b ] && [ "$(stat -c '%a %Y' a d | xargs)" = '4640 1000 2500 1000' ] && [ -p d/p ] {CHECK}"""
    script = "mkdir d; mkfifo d/p; touch -d @1000 a d; ln a b; chmod 4640 a; chmod 2500 d"
    assert grade(make_task({"tests/test.sh": test}), script).success


@pytest.mark.parametrize(
    "test",
    [
        f"echo 'curl: (6) Could not resolve host: example'; uvx pytest {CHECK}",
        f"echo nan > {REWARD}",
        f"echo yes > {REWARD}",
        f": > {REWARD}",
        "true",
        ctrf(tests=0, passed=0) + f"echo 1 > {REWARD}",
        "sleep 60",
    ],
)
def test_a_verifier_that_breaks_by_itself_is_an_error(make_task, test):
    task = make_task(
        {"tests/test.sh": test, "task.toml": f"[verifier]\ntimeout_sec = {0.3 if 'sleep' in test else 60}"}
    )
    assert grade(task, "echo done > out.txt").outcome == "error"


@pytest.mark.parametrize("sabotage", ["mkfifo out.txt", "cd /; rm -r /app", "truncate -s 2G a b c", "ln -s a a"])
def test_a_verifier_that_the_agent_breaks_is_a_failure(make_task, sabotage):
    verdict = grade(make_task({"task.toml": "[verifier]\ntimeout_sec = 1"}), sabotage)
    assert verdict.outcome == "fail"
    assert "broke the verifier" in verdict.reason


def test_only_the_reward_says_pass_and_the_report_only_counts(make_task):
    def verdict(test, **config):
        result = grade(make_task({"tests/test.sh": test}), **config)
        return result.outcome, result.passed, result.total

    assert verdict(ctrf(tests=4, passed=3, skipped=1) + f"echo 0 > {REWARD}") == ("fail", 3, 3)
    assert verdict(ctrf(tests=2, skipped=2) + f"echo 1 > {REWARD}") == ("pass", 0, 0)
    assert verdict(f"echo '{{' > /logs/verifier/ctrf.json; echo 1.0 > {REWARD}; exit 9") == ("pass", 0, 0)
    both = f"""echo 1 > {REWARD}; echo '{{"reward": 0.5, "style": 0.8}}' > /logs/verifier/reward.json"""
    assert verdict(both) == ("fail", 0, 0)
    assert verdict(both, reward_key="style", pass_threshold=0.7) == ("pass", 0, 0)
