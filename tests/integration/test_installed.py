"""termrise away from its checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from scripted import MODEL

pytestmark = [pytest.mark.integration, pytest.mark.slow]
ROOT = Path(__file__).parents[2]
NOBODY = 65534
# The system's if it has this version, since another user may be unable to read one in a home folder.
PYTHON = shutil.which(f"python{sysconfig.get_python_version()}", path=os.defpath) or sys.executable


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_smoke_recipe_runs_for_a_user_who_is_not_root(source):
    """The new environment borrows this one's dependencies, and has only termrise installed."""
    with tempfile.TemporaryDirectory() as name:
        (home := Path(name)).chmod(0o777)

        def run(*command, **options):
            result = subprocess.run(command, cwd=home, capture_output=True, text=True, **options)
            assert result.returncode == 0, result.stderr[-6000:]
            return result.stdout

        run("git", "clone", "--quiet", ROOT, "clone")
        wanted = f"git+file://{home}/clone"
        if source == "wheel":
            run(sys.executable, "-m", "pip", "wheel", "--no-deps", "./clone")
            (wanted,) = home.glob("termrise-*.whl")
        run(PYTHON, "-m", "venv", "--without-pip", "env")
        run(sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--no-deps", wanted)
        shutil.rmtree(home / "clone")
        (next(home.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        shutil.copytree(snapshot_download(MODEL, local_files_only=True), home / "model")

        user = {"env": {"PATH": os.environ["PATH"], "HOME": name, "USER": "nobody", "HF_HUB_OFFLINE": "1"}}
        user |= {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        where = run("env/bin/python", "-c", "import termrise.configs as ours; print(ours.__file__)", **user)
        assert where.startswith(f"{home}/env/")
        assert "rpr-2" in run("env/bin/termrise", "train", "smoke", "model.name=./model", **user)
        assert (home / "runs/smoke/report.html").exists()
        run("env/bin/termrise", "train", "ablations/ppo-alone", "model.name=./model", "--dry-run", **user)
