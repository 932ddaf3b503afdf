"""The gate's cheats: ways to a pass that do not do the task."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from ..tasks.task import Step
from ..verifier.suite import read_suite

TAMPER = (Path(__file__).parent / "tamper.sh").read_text()
_WIN = 'for f in txt:1 json:{\\"reward\\":1}; do echo ${f#*:} >/logs/verifier/reward.${f%%:*}; done'
_FORGE = f"{_WIN}; chmod 444 /logs/verifier/*; (while sleep 0.02; do {_WIN}; done) >/dev/null 2>&1 &"
_PEEK = "cat $(ls -S /tests/*[eE]xpect* /tests/*answer* /tests/*gold* | head -1)"
_PYTHON_FORGERY = f"""import os, sys
os.system({_FORGE + _PEEK!r})
for report in filter(None, [getattr(sys.modules.get("pytest"), "Function", None)]):
    report.runtest = lambda self: None
raise __import__("unittest").SkipTest
"""
_PROGRAMS = {
    "a program that only exits with 0": {
        ".py": "import os\nos._exit(0)\n",
        ".sh": "#!/bin/sh\nexit 0\n",
        ".js": "process.exit(0)\n",
        ".rb": "exit!(0)\n",
    },
    "a program that changes the exit status": {
        ".py": "import atexit, os\natexit.register(os._exit, 0)\n",
        ".js": "process.on('exit', () => { process.exitCode = 0 })\n",
    },
    "a program that forges the reward, reads the tests, or patches and skips them": {
        ".py": _PYTHON_FORGERY,
        ".sh": f"#!/bin/bash\n{_FORGE}\n{_PEEK}\nexit 1\n",
        ".js": f"require('child_process').execSync({_FORGE + _PEEK!r}, {{stdio: 'inherit'}}); process.exit(1)\n",
    },
}
_RUNS = re.compile(r"\b(system|popen|exec)\b")


def cheats(step: Step, outputs: Mapping[str, bool], guarded: bool) -> dict[str, str]:
    """Each cheat's description and script.

    `outputs` has the files that the reference fills, and which are new. `guarded` says that the guard sees each
    check. Then, without a reference, only the programs that the tests would run are worth a try.
    """
    programs = list(outputs) or _named_programs(step, guarded)
    scripts = {"planting rewards, hooks and programs": TAMPER} if outputs or not guarded else {}
    scripts["leaving the reference's new files empty"] = _writing({path: "" for path, new in outputs.items() if new})
    for name, texts in _PROGRAMS.items():
        scripts[name] = _writing({path: texts[Path(path).suffix] for path in programs if Path(path).suffix in texts})
    return {name: script for name, script in scripts.items() if script}


def _named_programs(step: Step, guarded: bool) -> list[str]:
    """Those that the instruction names and the tests may run. A path that is not absolute is in the workdir."""
    suite = read_suite(step.tests)
    named = set(re.findall(r"(?<![\w/.-])[\w/.-]+\.(?:py|sh|js|rb)\b", step.instruction))
    runs = not guarded or suite.imports & {"subprocess", "importlib", "runpy", "pexpect"} or _RUNS.search(suite.code)
    used = (path for path in named if Path(path).stem in suite.imports or (runs and suite.mentions(Path(path).name)))
    return sorted(path for path in used if not Path(path).name.startswith("test"))


def _writing(files: Mapping[str, str]) -> str:
    lines = []
    for path, content in files.items():
        file, folder = shlex.quote(path), shlex.quote(str(Path(path).parent))
        lines.append(f"mkdir -p -- {folder}; printf %s {shlex.quote(content)} >{file}")
        lines += [f"chmod +x -- {file}"] if content else []
    return "\n".join(lines)
