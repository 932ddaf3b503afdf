"""A real run with a marker in every key that can hold one, and all that is made from it."""

import base64
import json
import logging
import random
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from markers import new_marker, placed, secrets_for, text_keys

from termrise.configs.errors import MachineError, UserError
from termrise.configs.loader import load_recipe
from termrise.envs.storage import read_record, write_record
from termrise.launch.cli.evaluation import evaluate
from termrise.launch.cli.training import train
from termrise.launch.console import show_log
from termrise.launch.export.export import export
from termrise.launch.report.page import write_report
from termrise.training.runner.checks import check_recipe

# A run with a URL in one of these cannot grade its tasks or load its model. Their dumps have a test of their own.
UNRUNNABLE = ("sandbox.network", "sandbox.reward_key", "sandbox.store", "sandbox.images", "sandbox.docker", "model.")
UNRUNNABLE += ("rollout.harness",)


@pytest.fixture
def private_tasks(easy_recipe, tmp_path):
    """The address of a git server with the recipe's tasks, and a list that holds the one password that it takes."""
    git = ["git", "-C", str(tmp_path / "tasks"), "-c", "user.name=a", "-c", "user.email=a@b"]
    for command in ("init -q", "add .", "commit -qm tasks", "tag v1", "update-server-info"):
        subprocess.run([*git, *command.split()], check=True)
    password = [""]

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] == f"Basic {base64.b64encode(f'me:{password[0]}'.encode()).decode()}":
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}/tasks/.git@v1", password
        server.shutdown()


@pytest.fixture
def console(capfd, monkeypatch):
    logger = logging.getLogger("termrise")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logger, name, getattr(logger, name))
    show_log()
    return lambda: "".join(capfd.readouterr())


def marked(recipe, marker, file):
    """With a marker in each key in which the checks before a run allow one. No refusal may quote it."""
    chance, keys = random.Random(1), []
    for path, make in text_keys():
        if path[0] == "stages" or ".".join(path).startswith(UNRUNNABLE):
            continue
        for value in chance.sample(secrets_for(make, marker)[:2], 2):
            file.write_text(json.dumps(tried := placed(recipe, path, value)))
            try:
                check_recipe(load_recipe(str(file)))
            except (UserError, MachineError) as error:
                assert marker.lower() not in str(error).lower(), path
            else:
                recipe, keys = tried, [*keys, ".".join(path)]
                break
    assert set(keys) >= {"endpoint.url", "sandbox.harbor.options.name", "rollout.template_options.name"}
    return recipe


def holding(marker, *folders):
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert files
    return [path for path in files if marker.lower().encode() in path.read_bytes().lower()]


def test_no_file_or_message_has_a_secret(easy_recipe, private_tasks, console, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (address, password), file, made = private_tasks, tmp_path / "marked.json", tmp_path / "made"
    first, second = map(new_marker, (random.Random(2), random.Random(3)))
    plain = json.loads(Path(easy_recipe).read_text()) | {"wandb": {"mode": "offline"}}
    plain["run"]["dir"], stages = str(run := made / "run"), plain["stages"]
    text = json.dumps(marked(plain | {"stages": stages[:1]}, first, file) | {"wandb": plain["wandb"]})

    (tmp_path / "chats.jsonl").write_text('{"prompt": "a", "completion": "b"}')
    sft = {"kind": "sft", "data": "chats.jsonl"}

    def start(marker, *more, dry_run=False):
        password[0] = marker
        file.write_text(text.replace(first, marker).replace(first.lower(), marker.lower()))
        keys = [f"tasks.path=http://me:{marker}@{address}", f"sandbox.harbor.options.x={marker}", *more]
        monkeypatch.setattr(sys, "argv", ["termrise", "train", str(file), *keys])
        train(str(file), keys, dry_run=dry_run)
        said = console()
        assert marker.lower() not in said.lower()
        return said

    assert "***" in start(first, dry_run=True)
    start(first)
    assert list(run.glob("wandb/*/*.wandb")) and holding(first, run) == []
    assert "resuming" in start(second, f"stages={json.dumps([stages[0], sft])}")
    assert holding(second, run) == []

    # As an earlier release stored it.
    recipe = read_record(run / "run.json")
    recipe["recipe"]["tasks"]["path"] = [f"http://me:{first}@{address}"]
    write_record(run / "run.json", recipe)
    stamp = read_record(actor := run / "stages/sft-1/actor/termrise.json")
    stamp["settings"]["rollout"]["template_options"] = {"api_key": first}
    write_record(actor, stamp)
    for episodes in run.glob("stages/*/eval*.jsonl"):
        episodes.write_text(episodes.read_text().replace('"reason": "', f'"reason": "refused {first} '))
    monkeypatch.setattr("termrise.configs.redaction._known", set())
    write_report([run], made / "report/report.html")
    for what in ("model", "trajectories"):
        export(run, made / what, what)
    start(second, f"run.dir={made / 'branch'}", f"run.branch_from={run}", f"stages=[{json.dumps(sft)}]")
    evaluate(str(made / "model"), [f"http://me:{second}@{address}"], out=made / "evaluation", as_json=True)
    assert second not in (said := console()) and "the model trained on 3 of these tasks" in said
    onward = [folder for folder in made.iterdir() if folder != run]
    assert holding(first, *onward) == holding(second, *onward) == []
