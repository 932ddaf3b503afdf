"""`termrise.train` and `termrise.evaluate`, and the Python that the manual shows."""

import asyncio
import importlib
import json
import logging
import subprocess
import sys
import traceback
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import termrise
from scripted import chat_server
from termrise.configs.errors import UserError

EXAMPLES = Path(__file__).parents[2] / "examples"
RELEASED = {
    "configs.loader": "load_recipe",
    "envs.wrappers": "Rules Setup Blocked Observation",
    "envs.sandbox.contract": "Sandbox SandboxError CommandResult",
    "envs.sandbox.bubblewrap": "Bubblewrap",
    "envs.env": "TaskEnv",
    "envs.pool.sources": "read_sources",
    "envs.storage": "write_text",
    "envs.trajectory": "Turn",
    "training.rollout.loop": "Job run_episode",
    "training.rollout.messages": "Sampling Reply",
    "training.rollout.scaffolds": "Scaffold",
    "training.rollout.protocols.seam": "ReplyProtocol Action",
    "training.rollout.protocols.choice": "make_protocol",
}


def test_every_documented_name_is_where_the_manual_says():
    documented = [(f"termrise.{module}", name) for module, names in RELEASED.items() for name in names.split()]
    documented += [("termrise", name) for name in dir(termrise)]
    assert [each for each in documented if not hasattr(importlib.import_module(each[0]), each[1])] == []


def test_importing_it_and_loading_a_recipe_do_not_import_torch(tmp_path):
    code = "import sys, termrise; termrise.train, termrise.load_recipe('smoke'); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 0


def test_the_notebook_trains_evaluates_and_plots(easy_recipe, tmp_path):
    notebook = nbformat.read(EXAMPLES / "notebook.ipynb", as_version=4)
    settings = next(cell for cell in notebook.cells if cell.cell_type == "code")
    settings.source += f"\nrecipe_name, tasks = {easy_recipe!r}, {str(tmp_path / 'tasks')!r}"
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert outputs[-1]["text"] == "100.0% of 4 tasks\n"
    assert (tmp_path / "runs/notebook/report.html").exists()


def test_within_an_event_loop_a_run_is_rigged_resumed_and_evaluated_and_the_loop_is_left_alone(easy_recipe, tmp_path):
    async def cell():
        bystander = asyncio.create_task(asyncio.sleep(0.01, "alive"))
        keys = ["stages.0={kind: rig, max_tasks: 1}", "rig={rollouts: 2, rounds: 1}"]
        run = termrise.train(Path(easy_recipe), keys)
        assert termrise.train(termrise.load_recipe(easy_recipe, keys)) == run
        recipe = termrise.load_recipe(easy_recipe, ["rollout.max_turns=1"])
        return run, termrise.evaluate(run.actor, [tmp_path / "tasks"], recipe=recipe, exclude="a"), await bystander

    run, result, bystander = asyncio.run(cell())
    assert [stage.name for stage in run.stages] == ["base", "rig-1", "rpr-1"]
    assert (Path(run.actor), run.critic) == (run.path / "stages/rpr-1/actor", run.path / "stages/rpr-1/critic")
    assert (run.stages[-1].eval.vs_base.gain, run.report.exists(), bystander) == (0, True, "alive")
    assert (result.pass_rate, result.n, result.turns, len(result.attempts)) == (1, 3, 1, 3)


def test_an_endpoint_is_evaluated_and_bad_input_is_a_user_error(make_task, easy_recipe, tmp_path):
    with chat_server(lambda _: "```bash\necho done > out.txt\n```") as url:
        result = termrise.evaluate(url, tasks=tmp_path / "tasks/a", overrides="rollout.max_turns=1", out=tmp_path / "e")
    assert (result.pass_rate, result.requests["answered"]) == (1, 1)
    assert json.loads((tmp_path / "e/results.json").read_text())["summary"]["pass_rate"] == 1
    with pytest.raises(termrise.UserError, match="torchrun --nproc-per-node 2"):
        termrise.train(easy_recipe, ["parallel.ranks=2"])
    with pytest.raises(termrise.UserError, match="no such recipe"):
        termrise.train("absent.yaml")


@pytest.mark.slow
def test_a_script_under_torchrun_trains_and_then_evaluates(easy_recipe, launch, tmp_path):
    (tmp_path / "script.py").write_text(
        f"import termrise\nrun = termrise.train({easy_recipe!r})\n"
        "print(len(run.stages), termrise.evaluate(run.actor, 'tasks').n, end=';')"
    )
    result = launch("torchrun", "script.py", cwd=tmp_path)
    assert (result.returncode, result.stdout.count("3"), result.stdout.count("4")) == (0, 2, 2), result.stderr


@pytest.mark.parametrize("line", ["endpoint: {api_key: sk-Abcdef0123456789abcd}", "a: [sk-Abcdef0123456789abcd: : :"])
def test_a_traceback_quotes_no_secret(line, tmp_path):
    (file := tmp_path / "recipe.yaml").write_text(f"extends: smoke\n{line}\n")
    with pytest.raises(UserError) as caught:
        termrise.train(file)
    assert "0123456789" not in "".join(traceback.format_exception(caught.value))


def test_a_callers_own_log_gets_no_secret(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("termrise"), "handlers", [caplog.handler])
    with pytest.raises(UserError):
        termrise.train("absent")
    logging.getLogger("termrise.training").warning("%s is down", "http://me:opensesame@localhost/v1")
    assert caplog.messages[0] == "http://***@localhost/v1 is down"
