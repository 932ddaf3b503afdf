"""python -m benchmarks.rigging MODEL --out DIR rigs tasks that a stage's model always or never solves.

docs/results.md has the method. Each phase's rollouts are kept in DIR, so the same command resumes.
"""

import argparse
import json
from pathlib import Path

from termrise.envs.digests import digest
from termrise.envs.logs.read_atif import read_atif
from termrise.envs.seeds import derive_seed
from termrise.envs.storage import write_text
from termrise.envs.synthesis.families.generate import generate
from termrise.envs.synthesis.rig.rigger import Rigger
from termrise.envs.tasks.read import read_task
from termrise.envs.tasks.write import write_task
from termrise.launch.inference import inference_recipe
from termrise.launch.ranks import start_ranks
from termrise.training.rollout.loop import Job
from termrise.training.rollout.messages import Sampling
from termrise.training.samplers.inference import start_inference

GROUP, FRESH = 20, 16


class Player:
    def __init__(self, rollouts, recipe, folder):
        self.rollouts, self.folder = rollouts, folder
        self.sampling = Sampling(recipe.eval.temperature, recipe.eval.top_p)

    def roll_out(self, wanted):
        files = [self.folder / f"{digest(task.name, task.wrappers, seed)}.json" for task, seed in wanted]
        due = {file: Job(*each, self.sampling) for file, each in zip(files, wanted, strict=True) if not file.exists()}
        for file, episode in zip(due, self.rollouts.submit(list(due.values())).result(), strict=True):
            write_text(file, json.dumps(episode.atif("policy")))
        return [read_atif(json.loads(file.read_text())).trajectory for file in files]

    def repeat(self, tasks, count, purpose):
        attempts = iter(self.roll_out([(t, derive_seed(purpose, t.name, n)) for t in tasks for n in range(count)]))
        return {task.name: [next(attempts) for _ in range(count)] for task in tasks}


def passes(attempts):
    return sum(attempt.verdict.success for attempt in attempts)


def select(player, tasks):
    """The first tasks, of all families in turn, whose 8 rollouts end alike."""
    seen, groups = player.repeat(tasks, 2, "first look"), {}
    for name, share in (("always", 1), ("never", 0)):
        waiting, groups[name] = [task for task in tasks if passes(seen[task.name]) == 2 * share], []
        while lacking := GROUP - len(groups[name]):
            batch, waiting = waiting[:lacking], waiting[lacking:]
            assert batch, f"too few tasks are {name} solved"
            for task, attempts in player.repeat(batch, 6, "second look").items():
                seen[task] += attempts
            groups[name] += [task for task in batch if passes(seen[task.name]) == 8 * share]
    return groups, seen


def measure(player, recipe, tasks, seen):
    cases = []
    Rigger(recipe, 0).rig(tasks, player.roll_out, cases.append, seen)
    wrapped = player.repeat([case.task for case in cases if case.task.wrappers], FRESH, "wrapped")
    bare = player.repeat(tasks, FRESH, "fresh")
    rates = [{name: passes(each) / FRESH for name, each in side.items()} for side in (bare, bare | wrapped)]
    return {
        "accepted": len(wrapped),
        "in_band": [sum(0.2 <= rate <= 0.8 for rate in side.values()) for side in rates],
        "pass_rate": [sum(side.values()) / len(side) for side in rates],
        "rollouts": sum(case.rollouts for case in cases),
        "tasks": [{**case.record(), "fresh": [side[case.task.name] for side in rates]} for case in cases],
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rigging")
    parser.add_argument("model")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    recipe, _ = inference_recipe(options.model, None, ["run.deterministic=true", "parallel.ranks=1"])
    tasks = [read_task(write_task(draft, options.out / "tasks")) for draft in generate(84, 1, "train")]
    privileged = recipe.model_copy(update={"rig": recipe.rig.model_copy(update={"use_reference": True})})
    with start_ranks(recipe) as hardware, start_inference(recipe, hardware, options.out) as rollouts:
        groups, seen = select(player := Player(rollouts, recipe, options.out / "rollouts"), tasks)
        for name, settings in (("always", recipe), ("never", recipe), ("never", privileged)):
            result = {"group": name, "use_reference": settings.rig.use_reference}
            print(json.dumps(result | measure(player, settings, groups[name], seen)), flush=True)


if __name__ == "__main__":
    main()
