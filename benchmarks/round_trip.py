"""Replays trajectories whose true environments are known, and counts what comes back right.

python -m benchmarks.round_trip [COUNT]    of seeded, scripted agents in a real sandbox
python -m benchmarks.round_trip RUN_DIR    of a run on the built-in tasks
"""

import asyncio
import json
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path
from shlex import quote

from termrise.configs.sandbox import SandboxConfig
from termrise.envs.env import TaskEnv
from termrise.envs.logs.detect import read_log
from termrise.envs.logs.write_atif import to_atif
from termrise.envs.synthesis.reconstruct.replay.replay import replay
from termrise.envs.tasks.read import read_task
from termrise.envs.tasks.write import Draft, File, write_task
from termrise.envs.trajectory import Trajectory, Turn, Verdict

WORDS = "amber birch cedar delta ember fjord grove heron ivory jade kelp larch maple north".split()  # noqa: SIM905
OUTPUT_BYTES = 900


def make_files(rng):
    def line():
        words = " ".join(rng.sample(WORDS, rng.randint(1, 3)))
        return rng.choice(["{} = {}", "    {}: {}", "\t{} {}", "{1}\t{0}", "{1}:{0} # 'é'"]).format(
            words, rng.randrange(999)
        )

    files = {}
    for word in rng.sample(WORDS, 6):
        blanks = rng.choice([0, 0, 0.15])
        middle = ["" if rng.random() < blanks else line() for _ in range(rng.choice([0, 2, 6, 12, 20, 60]))]
        name = rng.choice(["", "", "src/", "docs/old "]) + word + rng.choice([".py", ".txt", ".conf"])
        files[name] = "\n".join([line(), *middle, line()]) + rng.choice(["\n"] * 9 + [""])
    return files


def views(rng, file, total):
    """Commands that look at a file, each with the first and last line that it shows."""
    at = rng.randint(1, total)
    whole = ["cat {}", "cat -n {}", "nl -ba {}", "nl {}", "cat < {}", "grep -n '' {}", "echo ---; cat {}; echo ==="]
    whole += ["head -n 200 {}", "tail -n 200 {}", "sed -n '1,200p' {}", "wc -l {0} && cat {0}"]
    choices = [
        *([(command, 1, total)] for command in whole),
        [(f"head -n {at} {{}}", 1, at), (f"tail -n +{at + 1} {{}}", at + 1, total)],
        [(f"sed -n '1,{at}p' {{}}", 1, at), (f"sed -n '{at},$p' {{}}", at, total)],
        [(f"nl -ba {{}} | sed -n '{at},200p'", at, total), (f"cat -n {{}} | head -{at}", 1, at)],
        [(f"head -{at} {{}}", 1, at), (f"tail -n {total - at + 3} {{}}", max(1, at - 2), total)],
        [(f"head -n {at} {{}}", 1, at)],
        [(f"tail -n {at} {{}}", total - at + 1, total)],
        [(f"sed -n '{at},{at + 4}p' {{}}", at, at + 4)],
        [(f"grep -n {rng.choice(WORDS)} {{}}", 1, 0)],
        [(f"cat {{}} | grep -A1 {rng.choice(WORDS)}", 1, 0)],
    ]
    return [(command.format(file), first, last) for command, first, last in rng.choice(choices)]


def change(rng, file, new):
    commands = ["sed -i 's/{word}/AGENT/' {file}", "echo AGENT >> {file}", "echo AGENT > {file}", "sed -i 2d {file}"]
    commands += ["sed -i '1i AGENT' {file}", "tr a-z A-Z < {file} > {new} && mv {new} {file}", "mv {file} {new}"]
    commands += [
        "perl -pi -e 's/^/AGENT/' {file}",
        "rm {file}; echo AGENT > {file}",
        'for f in {file}; do echo AGENT >> "$f"; done',
    ]
    return rng.choice(commands).format(word=rng.choice(WORDS), file=file, new=new)


def creation(rng, file, new):
    commands = [
        "echo AGENT > {new}",
        "cat > {new} <<'E'\nAGENT\nE",
        "cp {file} {new}",
        "touch {new}",
        "sort {file} > {new}",
    ]
    commands += ["echo AGENT | tee -a {new}", "echo 'echo AGENT > {new}' > run.sh; sh run.sh", "sort -o {new} {file}"]
    commands += ['perl -e \'open F, ">", "{new}"; print F "AGENT"\'', "dd if={file} of={new} 2>/dev/null"]
    return rng.choice(commands).format(file=file, new=new)


async def attempt(env, seed, actions):
    """A log, its true files, and those of which the agent saw every line before it changed them."""
    rng = random.Random(seed)
    files, turns, folder, changed = make_files(rng), [], "", set()
    seen = {name: set() for name in files}
    writes = "".join(f"; printf %s {quote(text)} > {quote(name)}" for name, text in files.items())
    await env.step([f"cd /app; rm -rf ./*; mkdir src docs{writes}"])

    async def run(command):
        result = await env.step([command])
        turns.append(Turn("", (command,), result.text, result.failed))
        return "bytes omitted ...]" not in result.text

    for number in range(actions):
        name, new, roll = rng.choice(sorted(files)), f"new{number}{rng.choice(['.txt', '.py'])}", rng.random()
        file = quote(rng.choice([f"/app/{name}", "../" * bool(folder) + name, "../" * bool(folder) + name]))
        if roll < 0.15:
            await run(rng.choice(["ls", "ls -la", "ls -R /app", "find . -type f", "grep -rn amber ."]))
        elif roll < 0.22:
            await run("cd .." if folder else "cd src")
            folder = "" if folder else "src"
        elif roll < 0.35:
            await run(creation(rng, file, new))
            await run(f"cat {new}")
        else:
            if roll < 0.55:
                await run(change(rng, file, new))
                changed.add(name)
            for command, first, last in views(rng, file, len(files[name].splitlines())):
                if await run(command) and name not in changed:
                    seen[name] |= {*range(first, last + 1)}
    whole = {name for name, text in files.items() if seen[name] >= {*range(1, len(text.splitlines()) + 1)}}
    trajectory = Trajectory(
        f"task-{seed}", "scripted", f"Tidy up, {seed}.", "plain", tuple(turns), "claimed", Verdict("pass")
    )
    return to_atif(trajectory, "scripted"), files, whole


async def scripted(count, actions=10):
    files = {"environment/Dockerfile": File(b"FROM debian:bookworm\nWORKDIR /app\n"), "tests/test.sh": File(b"")}
    with tempfile.TemporaryDirectory() as folder:
        task = read_task(write_task(Draft("empty", "Look.", {}, files, 3600), Path(folder)))
        env = TaskEnv(task, SandboxConfig(max_output_bytes=OUTPUT_BYTES))
        try:
            await env.reset()
            return [await attempt(env, seed, actions) for seed in range(count)]
        finally:
            await env.close()


def recorded(run):
    """Here a file was seen whole if one output holds all of it, and the command that gave it names the file."""
    folders = {task.name: task / "environment/files" for task in run.glob("tasks/*/*")}
    for path in sorted(run.glob("stages/*/*.atif.jsonl")):
        for log in map(json.loads, path.open()):
            root = folders[log["extra"]["termrise"]["task"]]
            files = {
                str(f.relative_to(root)): f.read_bytes().decode(errors="replace")
                for f in root.rglob("*")
                if f.is_file()
            }
            calls = [call for turn in read_log(log).turns for call in turn.calls if call.output]
            shown = [(call.arguments["command"], call.output) for call in calls]
            whole = {
                n for n, text in files.items() if text.strip() and any(n in c and text.strip() in o for c, o in shown)
            }
            yield log, files, whole


def compare(attempts, complain=lambda *_: None):
    """Our observations lose the white space at their end, so `exact` passes over a missing final newline."""
    counts = Counter()
    for log, files, seen_whole in attempts:
        workspace = replay(read_log(log))
        found = {file.path: file for file in workspace.files}
        folders = {"src", "docs", *(name.rpartition("/")[0] for name in files)}
        right = {
            name for name, file in found.items() if name in files and file.text in (files[name], files[name] + "\n")
        }
        whole = {name for name, file in found.items() if file.state == "whole"}
        lines = {name: {line.strip() for line in text.split("\n")} for name, text in files.items()}
        groups = {
            "called whole": whole,
            "called whole, and exact": whole & right,
            "called whole, and the same bytes": {name for name in whole if found[name].text == files.get(name)},
            "seen whole": seen_whole,
            "seen whole, and recovered": seen_whole & right,
            "seen whole, recovered, and called whole": seen_whole & right & whole,
            "paths rebuilt": found.keys(),
            "paths that were not there": {name for name in found.keys() - files.keys() - folders if name[0] != "/"},
            "files with a line that they did not have": {
                name
                for name in found.keys() & lines
                if {*map(str.strip, found[name].text.split("\n"))} - lines[name] - {""}
            },
        }
        counts.update({"logs": 1} | {key: len(group) for key, group in groups.items()})
        wrong = whole - right, seen_whole - right, *list(groups.values())[-2:]
        if any(wrong):
            complain(log, files, workspace, wrong)
    return dict(counts)


if __name__ == "__main__":
    given = "".join(sys.argv[1:2]) or "1000"
    print(json.dumps(compare(asyncio.run(scripted(int(given))) if given.isdigit() else recorded(Path(given)))))
