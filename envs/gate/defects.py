"""Tells tests that can never pass from those that only wait for the agent's work."""

import re
import sys

from ..tasks.task import Step
from ..verifier.allowlist import VerifierAllowlist
from ..verifier.suite import mentions, read_suite

_NOT_FOUND = re.compile(r"(?m)^/tests/\S+: (?:line )?\d+: ([\w.+-]+): (?:command )?not found")
_RUNNERS = {"bats", "jest", "mocha", "vitest", "rspec", "go", "cargo", "mvn", "gradle", "prove", "shunit2", "Rscript"}


def why_never_passes(step: Step, allowlist: VerifierAllowlist, shipped: set[str]) -> str:
    """For a task without a reference, from its run untouched. `shipped` names the files that come with the task."""
    suite, evidence = read_suite(step.tests), allowlist.evidence

    def is_work(name: str) -> bool:
        """Whether the agent is to write, mend or install it."""
        asked = mentions(step.instruction, name) or mentions(step.instruction, name.replace("_", "-"))
        return asked or name in shipped or f"{name}.py" in shipped or suite.mentions(f"{name}.py")

    for kind, detail in evidence.broken:
        top = detail.partition(".")[0]
        if kind == "error":
            return f"its tests cannot be loaded: {detail}"
        # A module that the tests look for in the agent's folders may be one that the instruction only describes.
        if kind == "module" and not is_work(top) and (top in sys.stdlib_module_names or not suite.mentions("insert")):
            return f"its tests import {detail}, which the image lacks and the instruction does not name"
        if kind == "fixture" and not is_work(detail) and "fixture" not in step.instruction:
            return f"its tests use the fixture {detail}, which nothing defines"
        if kind == "name" and not _may_get_any_name(step):
            return f"its tests are broken: NameError: {detail}"
    if evidence.source == "guard" and not allowlist.untouched.total and not evidence.uncollected:
        own_tests = not suite.tests and re.search(r"\btests?\b|test_", step.instruction)
        return "" if own_tests or allowlist.known.tests else "pytest finds no test to run"
    for program in _NOT_FOUND.findall(allowlist.untouched.output) if evidence.source != "guard" else ():
        on_tests = re.search(rf"(?m)\b{re.escape(program)}\b.*(/tests\b|TEST_DIR)", step.tests.shell_text)
        if (program in _RUNNERS or on_tests) and not is_work(program):
            return f"its tests run {program}, which the image lacks and the instruction does not name"
    return ""


def _may_get_any_name(step: Step) -> bool:
    """Whether the tests can get names from the agent's code that their own text does not define."""
    texts = (file.read_text("utf-8-sig", "replace") for file in step.tests.files if file.suffix == ".py")
    return any(re.search(r"import \*|\bexec\(|\bglobals\(", text) for text in texts)
