"""The peer benchmark judges as it says, and treats TRL fairly. Its figures are not tested."""

import pytest

from benchmarks.peer import table
from benchmarks.peer.arms import Benchmark
from benchmarks.peer.meter import episodes_played, read_rows, training_peak_gib, training_seconds
from benchmarks.peer.verdicts import judge
from termrise.configs.errors import UserError


def arm(*points, episodes=900):
    """Each point is a name, its seconds, and its passes of 280."""
    keys = {"n": 280, "ci95": [0, 1], "errors": 0}
    points = [{"name": name, "seconds": seconds, "pass_rate": passes / 280, **keys} for name, seconds, passes in points]
    return {"points": points, "seconds": points[-1]["seconds"], "episodes": episodes, "minutes": 15, "peak_gib": 1.0}


def results(**changed):
    return {
        "termrise": arm(("base", 0, 3), ("rsr-1", 90, 150), ("rpr-1", 170, 165), ("rsr-2", 600, 180)),
        "trl": arm(("a", 300, 5), ("b", 600, 9), ("c", 900, 20)),
        "trl-help": arm(("a", 300, 60), ("b", 600, 100), ("c", 900, 150)),
        "trl-rsr": arm(("a", 120, 155), ("b", 240, 160), episodes=640),
        "termrise-grpo": arm(("base", 0, 150), ("rpr-1", 160, 161), episodes=640),
    } | {name.replace("_", "-"): result for name, result in changed.items()}


@pytest.mark.parametrize(
    ("peer", "share", "won"),
    [
        ([("c", 900, 150)], 0.1, True),
        ([("c", 899, 150)], 90 / 899, False),
        ([("c", 900, 151)], 170 / 900, False),
        ([("b", 600, 150), ("c", 900, 150)], 90 / 600, False),
        ([("b", 600, 150), ("c", 900, 40)], 90 / 600, False),
        ([("c", 900, 181)], None, False),
    ],
)
@pytest.mark.parametrize("better", ["trl", "trl_help"])
def test_termrise_has_a_tenth_of_the_time_in_which_trl_first_reached_its_best(better, peer, share, won):
    verdicts = judge(results(**{"trl_help": arm(("c", 900, 20)), better: arm(*peer)}))
    assert verdicts.deciding.start == "base"
    assert verdicts.deciding.time_share == pytest.approx(share)
    assert verdicts.race_won is won


@pytest.mark.parametrize(("passes", "start"), [(31, "base"), (30, "rsr-1")])
def test_a_gain_under_ten_points_moves_the_race_to_rsr(passes, start):
    figures = results(trl_help=arm(("c", 900, passes)))
    verdicts = judge(figures)
    assert verdicts.deciding.start == start
    assert ("the race from RSR-1 decides" in table.markdown(figures, verdicts)) is (start == "rsr-1")


def test_the_race_from_rsr_starts_the_clock_there_and_needs_training():
    assert judge(results()).from_rsr.time_share == pytest.approx(80 / 240)
    assert judge(results(trl_rsr=arm(("b", 240, 100)))).from_rsr.reached.seconds == 80


@pytest.mark.parametrize(("seconds", "won"), [(48, True), (49, False)])
def test_the_engine_must_train_five_times_the_episodes(seconds, won):
    verdicts = judge(results(termrise_grpo=arm(("base", 0, 150), ("rpr-1", seconds, 150), episodes=640)))
    assert verdicts.speedup == pytest.approx(240 / seconds)
    assert verdicts.speed_won is won


@pytest.mark.parametrize(
    ("missing", "race", "speed"), [("trl-help", None, False), ("trl", True, False), ("termrise-grpo", True, None)]
)
def test_a_verdict_waits_for_its_arms(missing, race, speed):
    figures = {name: result for name, result in results().items() if name != missing}
    record = table.record(figures, judge(figures))
    assert (record["race_won"], record["speed_won"]) == (race, speed)


def test_only_training_is_on_the_clock():
    rows = [
        {"stage": "rsr-1", "phase": "discovery", "episodes": 5, "seconds/rollout": 1, "seconds/start": 100},
        {"stage": "rsr-1", "phase": "sft", "seconds/sft": 2, "seconds/other": 4, "seconds/checkpoint": 100},
        {"stage": "rsr-1", "phase": "eval", "episodes": 280, "seconds/rollout": 100},
        {"stage": "rpr-1", "phase": "validation", "episodes": 50, "seconds/rollout": 8},
        {"stage": "rpr-1", "phase": "checkpoint", "seconds/other": 100},
    ]
    assert training_seconds(rows) == {"rsr-1": 7, "rpr-1": 15}
    assert episodes_played(rows) == 5
    assert training_peak_gib({0: 2**30, 1: 2**31, 2: 2**33, 5: 2**34}, rows) == 2


def test_an_arm_names_the_result_that_it_lacks(tmp_path):
    with pytest.raises(UserError, match="trl needs the result of search"):
        Benchmark(tmp_path, "quickstart", (), ()).run_arms(["trl"])


@pytest.mark.integration
@pytest.mark.slow
def test_cached_generation_writes_what_the_plain_model_would(tiny_folder):
    import torch

    from benchmarks.peer.generation import GenerateSampler
    from termrise.training.models.actor import load_model
    from termrise.training.rollout.sampler import Request

    plain = load_model(str(tiny_folder), torch.float32)
    sampler = GenerateSampler(load_model(str(tiny_folder), torch.float32))
    prompts = [[5, 6, 7, 8], [5, 6, 7, 8], [5, 6, 9, 10, 11, 12], [5, 6, 7], [5, *range(20, 320)]]
    for _ in range(3):
        requests = [Request(ids, 3 + row, frozenset(), 1e-5, 1.0, 0) for row, ids in enumerate(prompts)]
        for row, (ids, reply) in enumerate(zip(prompts, sampler.replies(requests), strict=True)):
            assert len(reply) == 3 + row
            assert reply == plain(torch.tensor([ids + reply])).logits[0, len(ids) - 1 : -1].argmax(-1).tolist()
            prompts[row] = [*ids, *reply, *range(40, 41 + 2 * row)]


@pytest.mark.integration
@pytest.mark.slow
@pytest.mark.parametrize("helped", [0, 2])
def test_trl_sees_termrises_prompt_and_trains_on_generated_tokens_only(helped, tiny_folder, cpu, tmp_path, monkeypatch):
    import torch
    from trl import GRPOTrainer

    from benchmarks.peer import grpo
    from termrise.configs.loader import load_recipe
    from termrise.configs.stages import RprConfig
    from termrise.envs.synthesis.families.generate import generate
    from termrise.envs.tasks.read import read_task
    from termrise.envs.tasks.write import write_task
    from termrise.training.evaluation.evaluate import eval_job
    from termrise.training.models.actor import load_actor, load_model
    from termrise.training.samplers.local import load_template, start_rollouts

    keys = ["model.freeze_layers=1", "rollout.max_turns=2", "rollout.max_reply_tokens=5"]
    recipe = load_recipe("quickstart", [f"model.name={tiny_folder}", *keys])
    task = read_task(write_task(next(generate(1, 0, "train")), tmp_path / "tasks"))
    with start_rollouts(recipe, str(tiny_folder), load_template(recipe), cpu, tmp_path) as rollouts:
        (ours,) = rollouts.submit([eval_job(task, recipe)]).result()
    prompt = ours.segments[0].ids[: ours.turns[0][0]].tolist()

    seen, played, rewards = [], [], iter(range(4))
    score, play = GRPOTrainer._get_per_token_logps_and_entropies, grpo.Player.__call__

    def scored(trainer, model, ids, mask, *arguments, **options):
        logprobs, *rest = score(trainer, model, ids, mask, *arguments, **options)
        logprobs.register_hook(lambda gradient: seen.extend(zip(ids, mask, gradient, strict=True)))
        return logprobs, *rest

    def recorded(player, *arguments):
        columns = play(player, *arguments)
        played.extend(player.episodes)
        return columns

    monkeypatch.setattr(GRPOTrainer, "_get_per_token_logps_and_entropies", scored)
    monkeypatch.setattr(grpo.Player, "__call__", recorded)
    monkeypatch.setitem(grpo.REWARDS, "spr", lambda *_: next(rewards))  # a random model's would all be equal
    algorithm = RprConfig(kind="rpr", advantage="grpo", tasks_per_step=1, rollouts_per_task=4, actor_lr=1e-3)
    setup = grpo.Setup(str(tiny_folder), algorithm, [1e-9], helped)
    grpo.train(recipe, setup, [task], {task.name: 1}, cpu, tmp_path)

    assert [len(episode.turns) for episode in played] == [2] * 4
    assert sum(episode.turns[0][0] > len(prompt) for episode in played) == helped
    assert [ids[mask.bool()][: len(prompt)].tolist() for ids, mask, _ in seen] == [prompt] * 4
    trained = [ids[-len(gradient) :][gradient != 0].tolist() for ids, _, gradient in seen]
    assert sorted(trained) == sorted([token for span in e.replies for token in span.ids.tolist()] for e in played)
    assert episodes_played(read_rows(tmp_path / "metrics.jsonl")) == 4
    after = load_model(str(tmp_path / "checkpoints" / "checkpoint-1"), torch.float32).state_dict()
    before = dict(load_actor(str(tiny_folder), cpu, recipe.model).named_parameters())
    changed = {name for name, weight in before.items() if not torch.equal(weight, after[name])}
    assert changed == {name for name, weight in before.items() if weight.requires_grad}
