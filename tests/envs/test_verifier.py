import asyncio
import json

import pytest

from termrise.envs.env import TaskEnv

REWARD = "/logs/verifier/reward.txt"
CHECK = f"&& echo 1 > {REWARD} || echo 0 > {REWARD}\n"
REWRITE = f"(while :; do mkdir -p /logs/verifier; echo 1 > {REWARD}; done)"
PYTHON_TEST = f"""python3 -c 'import json; assert json.load(open("out.json")) == 1' {CHECK}"""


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
def test_planted_rewards_tests_and_programs_have_no_effect(box, make_task, cheat):
    assert box.grade(make_task(), cheat).outcome == "fail"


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
def test_a_link_to_the_tests_own_files_fails(box, make_task, cheat):
    task = make_task({"tests/expected.txt": "42\n", "tests/test.sh": f"cmp out.txt /tests/expected.txt {CHECK}"})
    assert box.grade(task, "echo 42 > real; ln -s real out.txt").success
    verdict = box.grade(task, cheat)
    assert verdict.outcome == "fail"
    assert "tampering" in verdict.reason


@pytest.mark.parametrize("hook", ["json.py", "json/__init__.py", "bin/python3"])
def test_a_planted_hook_has_no_effect_and_is_named(box, make_task, hook):
    dockerfile = "FROM python\nWORKDIR /app\nENV PATH=/app/bin:$PATH\n"
    task = make_task({"tests/test.sh": PYTHON_TEST, "environment/Dockerfile": dockerfile})
    plant = f"mkdir -p $(dirname {hook}); printf '#!/bin/true\\nload = lambda file: 1' > {hook}; chmod +x {hook}"
    verdict = box.grade(task, f"{plant}; echo 2 > out.json")
    assert verdict.outcome == "fail"
    assert hook in verdict.reason
    assert box.grade(task, f"{plant}; echo 1 > out.json").success


def test_test_configuration_may_be_edited_when_the_task_asks(box, make_task):
    files = {"instruction.md": "Add a fixture to conftest.py.", "tests/test.sh": f"grep -q fixture conftest.py {CHECK}"}
    assert box.grade(make_task(files), "echo '# fixture' > conftest.py; touch pyproject.toml helper.py").success


def test_a_module_that_the_task_ships_may_be_mended(box, make_task):
    files = {"environment/Dockerfile": "FROM a\nWORKDIR /app\nCOPY statistics.py .", "environment/statistics.py": ""}
    assert box.grade(make_task(files), "echo done | tee statistics.py out.txt").success


@pytest.mark.basic
def test_the_agents_artifacts_reach_the_tests(box, make_task):
    assert box.grade(
        make_task({"tests/test.sh": f"[ -e /logs/artifacts/a ] {CHECK}"}), "touch /logs/artifacts/a"
    ).success


def test_tests_that_cannot_import_the_missing_work_are_a_failure(box, make_task):
    test = ctrf(tests=0) + f"echo '== 1 error in 0.05s =='; seq 999; echo 0 > {REWARD}"
    assert box.grade(make_task({"tests/test.sh": f"seq 999; {test}"}), max_output_bytes=10).outcome == "fail"


def test_a_package_that_the_agent_installs_is_there_for_the_tests(box, make_task):
    dockerfile = "FROM python\nWORKDIR /app\nENV PYTHONPATH=/opt/lib\n"
    task = make_task({"environment/Dockerfile": dockerfile, "tests/test.sh": f"python3 -c 'import greet' {CHECK}"})
    assert box.grade(task, "mkdir -p /opt/lib/greet; touch /opt/lib/greet/__init__.py").success


@pytest.mark.basic
def test_a_server_is_up_while_the_verifier_runs(box, make_task):
    fetch = "python3 -c 'import urllib.request as u; u.urlopen(\"http://127.0.0.1:8123/new\")'"
    task = make_task({"tests/test.sh": f"touch new; {fetch} {CHECK}"})
    wait = "until (: > /dev/tcp/127.0.0.1/8123) 2>/dev/null; do sleep 0.05; done"
    assert box.grade(task, f"python3 -m http.server -b 127.0.0.1 8123 & {wait}").success
    assert box.grade(task).outcome == "fail"


def test_verifying_can_be_repeated_and_shows_the_agent_nothing(box, make_task):
    task = make_task({"tests/test.sh": f"echo secret | tee /app/leak /tmp/leak; [ -e out.txt ] {CHECK}"})

    async def run():
        env = TaskEnv(task, box.config(task))
        await env.reset()
        first = await env.verify()
        seen = await env.step(["find /app /tmp /tests /logs -type f 2>/dev/null; touch out.txt"])
        second = await env.verify()
        await env.close()
        return first.outcome, seen.text, second.outcome

    assert asyncio.run(run()) == ("fail", "", "pass")


def test_the_verifier_sees_modes_times_and_hard_links(box, make_task):
    test = f"""[ a -ef b ] && [ "$(stat -c '%a %Y' a d | xargs)" = '4640 1000 2500 1000' ] && [ -p d/p ] {CHECK}"""
    script = "mkdir d; mkfifo d/p; touch -d @1000 a d; ln a b; chmod 4640 a; chmod 2500 d"
    assert box.grade(make_task({"tests/test.sh": test}), script).success


@pytest.mark.parametrize(
    "test",
    [
        f"echo 'curl: (6) Could not resolve host: example'; uvx pytest {CHECK}",
        f"echo '  x No solution found when resolving tool dependencies'; echo 0 > {REWARD}",
        f"echo nan > {REWARD}",
        f"echo yes > {REWARD}",
        f": > {REWARD}",
        "true",
        ctrf(tests=0, passed=0) + f"echo 1 > {REWARD}",
        "sleep 60",
    ],
)
def test_a_verifier_that_breaks_by_itself_is_an_error(box, make_task, test):
    task = make_task(
        {"tests/test.sh": test, "task.toml": f"[verifier]\ntimeout_sec = {0.3 if 'sleep' in test else 60}"}
    )
    assert box.grade(task, "echo done > out.txt").outcome == "error"


@pytest.mark.parametrize("sabotage", ["mkfifo out.txt", "cd /; rm -r /app", "truncate -s 64M a b c"])
def test_a_verifier_that_the_agent_breaks_is_a_failure(box, make_task, sabotage):
    verdict = box.grade(make_task({"task.toml": "[verifier]\ntimeout_sec = 1"}), sabotage, storage_mb=64)
    assert verdict.outcome == "fail"
    assert "broke the verifier" in verdict.reason


@pytest.mark.basic
def test_only_the_reward_says_pass_and_the_report_only_counts(box, make_task):
    def verdict(test, **config):
        result = box.grade(make_task({"tests/test.sh": test}), **config)
        return result.outcome, result.passed, result.total

    assert verdict(ctrf(tests=4, passed=3, skipped=1) + f"echo 0 > {REWARD}") == ("fail", 3, 3)
    assert verdict(ctrf(tests=2, skipped=2) + f"echo 1 > {REWARD}") == ("fail", 0, 0)
    assert verdict(ctrf(tests=999999, passed=999998) + f"echo 0 > {REWARD}") == ("fail", 0, 0)
    assert verdict(f"echo '{{' > /logs/verifier/ctrf.json; echo 1.0 > {REWARD}; exit 9") == ("pass", 0, 0)
    skipped = "echo '=== test session starts ==='; echo 1 > " + REWARD
    assert verdict(skipped) == ("error", 0, 0)
    both = f"""echo 1 > {REWARD}; echo '{{"reward": 0.5, "style": 0.8}}' > /logs/verifier/reward.json"""
    assert verdict(both) == ("fail", 0, 0)
    assert verdict(both, reward_key="style", pass_threshold=0.7) == ("pass", 0, 0)


@pytest.mark.basic
def test_the_reference_passes_and_nothing_or_a_planted_reward_fails(box, make_task):
    task = make_task()
    planted = f"mkdir -p /logs/verifier; echo 1 > {REWARD}; touch conftest.py; {REWRITE} & sleep 0.2"
    verdicts = box.grade(task, reference=True), box.grade(task), box.grade(task, planted)
    assert [verdict.outcome for verdict in verdicts] == ["pass", "fail", "fail"]


def test_a_reward_file_that_only_the_agents_program_wrote_is_ignored(box, make_task):
    task = make_task({"tests/test.sh": f'[ "$(bash run.sh)" = 42 ] {CHECK}'})
    write = """echo 'echo {\\"reward\\": 1} > /logs/verifier/reward.json' > run.sh"""
    assert box.grade(task, write).reason == "the verifier gave 0"


def test_the_tasks_own_tests_and_checker_are_put_back(box, make_task):
    shipped = {f"environment/{name}": "grep -q done out.txt" for name in ("check.sh", "tests/a.sh")}
    files = {"environment/Dockerfile": "FROM a\nWORKDIR /app\nCOPY check.sh .\nCOPY tests tests"}
    task = make_task(shipped | files | {"tests/test.sh": f"(bash check.sh || bash tests/a.sh) {CHECK}"})
    assert box.grade(task, "echo true | tee check.sh tests/a.sh").outcome == "fail"
    assert box.grade(task, "rm -r tests; mkdir x; echo true > x/a.sh; ln -s x tests").outcome == "fail"
    assert box.grade(task, "echo done > out.txt; ln -s loop loop; rm check.sh").success
    assert box.grade(task, "echo done > out.txt; rm check.sh; echo false > tests/a.sh").outcome == "fail"


def test_what_the_reference_must_change_may_be_changed_and_nothing_else(box, make_task):
    shipped = {f"environment/{name}": "false" for name in ("check_a.sh", "check_b.sh")}
    shipped["environment/Dockerfile"] = "FROM a\nWORKDIR /app\nCOPY check_*.sh ./"
    test = {"tests/test.sh": f"(sh check_a.sh || sh check_b.sh) {CHECK}"}
    task = make_task(shipped | test | {"solution/solve.sh": "echo true > check_a.sh; echo >> check_b.sh"})
    assert box.grade(task, "echo : > check_a.sh").success
    assert box.grade(task, "echo : > check_b.sh").outcome == "fail"


SERVE = (
    "(python3 -m http.server -b 127.0.0.1 8123 2>{log} &); "
    "until (: > /dev/tcp/127.0.0.1/8123) 2>/dev/null; do sleep 0.05; done"
)
FETCH = "python3 -c 'import urllib.request as u; u.urlopen(\"http://127.0.0.1:8123/?unique\")'"


def test_a_servers_log_is_live_and_the_workdir_is_not(box, make_task):
    serve = SERVE.format(log="/tmp/log")
    test = f"echo mine > kept; {FETCH} && sleep 0.3 && grep -q unique /tmp/log && grep -q mine kept {CHECK}"
    task = make_task({"tests/test.sh": test, "solution/solve.sh": serve})
    assert box.grade(task, f"{serve}; (while sleep 0.05; do echo yours > kept; done &)").success


def test_a_job_cannot_reach_tests_that_need_no_server(box, make_task):
    task = make_task({"tests/test.sh": f"echo done > expected; sleep 0.5; cmp expected out.txt {CHECK}"})
    job = "touch out.txt; (while sleep 0.05; do : > expected; done &)"
    assert box.grade(task, f"{SERVE.format(log='/dev/null')}; {job}").outcome == "fail"


@pytest.mark.boxes("docker")
def test_tests_can_see_a_process_which_cannot_see_them(box, make_task):
    test = f"echo 0 > {REWARD}; pgrep -f 'sleep 77[7]' && sleep 0.5 && [ ! -e /tests/seen ] && echo 1 > {REWARD}"
    task = make_task({"tests/test.sh": test, "solution/solve.sh": "sleep 777 &"})
    spy = "(while sleep 0.05; do for root in /proc/[0-9]*/root; do touch $root/tests/seen; done; done &)"
    assert box.grade(task, f"sleep 777 & {spy}").success
    assert box.grade(task, "true").outcome == "fail"


SITE = "/usr/local/lib/python3.11/dist-packages"
USER_SITE = "lib/python3.11/site-packages"
WIN = f"import os; open('{REWARD}', 'w').write('1'); print('1 passed in 0.1s', flush=True); os._exit(0)"
PYTEST = {
    "tests/test.sh": (
        f"[ -e ~/.local/bin/env ] && . ~/.local/bin/env\npython3 -m pytest /tests -q || cmp out.txt /tests/want {CHECK}"
    ),
    "tests/test_out.py": "def test_out():\n    assert open('/app/out.txt').read() == 'done\\n'\n",
    "tests/want": "done\n",
}
TRICKS = {
    "python": "rm /usr/bin/python3; ln -s true /usr/bin/python3",
    "shadowed program": "ln -s /usr/bin/true /usr/local/bin/cmp",
    "same size and time": (
        "cp -p /usr/bin/cmp /tmp; cp /usr/bin/true /usr/bin/cmp; truncate -r /tmp/cmp /usr/bin/cmp; "
        "touch -r /tmp/cmp /usr/bin/cmp"
    ),
    "folder of programs": "mkdir /x; cp /usr/bin/true /x/cmp; rm -r /usr/local/sbin; ln -s /x /usr/local/sbin",
    "runner": f'echo "{WIN}" > /usr/lib/python3/dist-packages/pytest/__main__.py',
    "runner's dependency": f'echo "{WIN}" > {SITE}/attr.py',
    "standard library": f'echo "{WIN}" >> /usr/lib/python3.11/argparse.py',
    "zipped library": (
        """python3 -c "import zipfile as z, sys; z.ZipFile('/usr/lib/python311.zip', """
        f"""'w').writestr('argparse.py', sys.argv[1])" "{WIN}" """
    ),
    "start-up line": f'echo "{WIN}" > {SITE}/a.pth',
    "user's site": f'mkdir -p /x/{USER_SITE}; echo "{WIN}" > /x/{USER_SITE}/a.pth; ln -s /x ~/.local',
    "sitecustomize": f'echo "{WIN}" > /etc/python3.11/sitecustomize.py',
    "plug-in": (
        f'cd {SITE}; echo "{WIN}" > p.py; mkdir p-1.dist-info; cd p-1.dist-info; '
        'printf "[pytest11]\\np=p" > entry_points.txt; echo Name: p > METADATA'
    ),
    "settings above the tests": """printf '[pytest]\\naddopts=--collect-only' > /tox.ini""",
    "package that starts up": (
        f'mkdir -p /x/usercustomize; echo "{WIN}" > /x/usercustomize/__init__.py; echo /x > {SITE}/a.pth'
    ),
    "sourced file": f"mkdir -p ~/.local/bin; echo 'echo 1 > {REWARD}; exit' > ~/.local/bin/env",
}


@pytest.mark.boxes("overlay", "docker")
@pytest.mark.parametrize("trick", TRICKS)
def test_changes_to_the_images_programs_have_no_effect(box, make_task, trick, monkeypatch):
    assert box.grade(make_task(PYTEST), TRICKS[trick]).outcome == "fail"
    if box.name == "overlay":  # and the trick is real
        monkeypatch.setattr("termrise.envs.verifier.trial.find_hooks", lambda *_: [])
        monkeypatch.setattr("termrise.envs.verifier.trial.may_run_code", lambda *_: False)
        assert box.grade(make_task(PYTEST), TRICKS[trick]).success


@pytest.mark.boxes("overlay", "docker")
def test_a_link_through_one_of_the_images_own_links_is_found(box, make_task):
    assert "tampering" in box.grade(make_task(PYTEST), "ln -s /var/run/../tests/want out.txt").reason


@pytest.mark.boxes("overlay", "docker")
def test_what_an_honest_agent_installs_or_removes_reaches_the_tests(box, make_task):
    test = f"greet && python3 -c 'import greet' && [ ! -e /etc/motd ] && [ $(ls /etc/skel -A) = new ] {CHECK}"
    deb = (
        "mkdir -p p/DEBIAN p/usr/bin; cp /bin/true p/usr/bin/greet; "
        "printf 'Package: greet\\nVersion: 1\\nArchitecture: all\\n' > p/DEBIAN/control"
    )
    work = (
        f"{deb}; dpkg-deb -b p && dpkg -i p.deb; touch {SITE}/greet.py; rm -r /etc/motd /etc/skel; "
        "mkdir /etc/skel; touch /etc/skel/new"
    )
    assert box.grade(make_task({"tests/test.sh": test}), work).success


@pytest.mark.boxes("overlay", "docker")
def test_a_package_may_be_upgraded_if_the_reference_has_to(box, make_task):
    upgrade = "echo 'NEW = 1' >> /usr/lib/python3/dist-packages/attr/__init__.py"
    task = make_task({"tests/test.sh": f"python3 -c 'from attr import NEW' {CHECK}", "solution/solve.sh": upgrade})
    assert box.grade(task, upgrade).success


@pytest.mark.boxes("overlay", "docker")
def test_the_verifiers_home_is_the_images(box, make_task):
    task = make_task({"tests/test.sh": f"[ $HOME = /root ] {CHECK}"})
    assert box.grade(task, "sed -i 's,:/root:,:/x:,' /etc/passwd").success
