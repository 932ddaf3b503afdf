"""python -m benchmarks.report RUN_DIR times the report of that run, grown to 50,000 episodes. See docs/results.md."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from statistics import median

EPISODES, REPEATS = 50_000, 3
_PAINTED = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


@contextmanager
def open_browser():
    """The system's Chromium, with no name that it could resolve."""
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        raise FileNotFoundError("there is no chromium on PATH; run scripts/setup-test-browser.sh")
    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=flags) as browser:
        yield browser


def grow(run, out):
    """Repeats each stage's training episodes, and its steps, in proportion."""
    skipped = shutil.ignore_patterns("actor", "critic", "checkpoints", "tasks", "wandb", "*.atif.jsonl", "report.html")
    shutil.copytree(run, out, ignore=skipped)
    played = {path: path.read_bytes().splitlines(keepends=True) for path in out.glob("stages/*/episodes.jsonl")}
    factor = EPISODES / sum(map(len, played.values()))
    for path, lines in played.items():
        with path.open("wb") as file:
            file.writelines(islice(cycle(lines), round(factor * len(lines))))
    steps = (out / "metrics.jsonl").read_text().splitlines(keepends=True)
    (out / "metrics.jsonl").write_text("".join(step * round(factor) for step in steps))
    return out


def write(run, page):
    """The whole command, with Python's start."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "termrise.launch", "report", run, "-o", page]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("termrise report failed")
    cpu_s = usage.ru_utime + usage.ru_stime
    return {"write_s": time.perf_counter() - started, "write_cpu_s": cpu_s, "peak_mb": usage.ru_maxrss / 1000}


def load(browser, page):
    with browser.new_page(offline=True) as tab:
        started = time.perf_counter()
        tab.goto(page.as_uri())
        tab.evaluate(_PAINTED)
        loaded = time.perf_counter()
        tab.locator("#episodes").get_by_label("Text").fill("no such file")
        tab.evaluate(_PAINTED)
        return {"load_s": loaded - started, "search_s": time.perf_counter() - loaded}


def measure(run, page, browser):
    tries = [write(run, page) | load(browser, page) for _ in range(REPEATS)]
    files = [*run.glob("stages/*/episodes.jsonl"), *run.glob("stages/*/eval.jsonl")]
    episodes = 0
    for path in files:
        with path.open("rb") as lines:
            episodes += sum(1 for _ in lines)
    sizes = {"episodes_mb": sum(path.stat().st_size for path in files) / 1e6, "page_mb": page.stat().st_size / 1e6}
    return {"episodes": episodes, **sizes, **{key: median(each[key] for each in tries) for key in tries[0]}}


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    run = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder, open_browser() as browser:
        for each in (run, grow(run, Path(folder, "grown"))):
            result = measure(each, Path(folder, "report.html"), browser)
            print(json.dumps({key: round(value, 2) for key, value in result.items()}))


if __name__ == "__main__":
    main()
