"""Real programs in real sandboxes play episodes through the proxy. Only the model's replies are scripted."""

import json
import re
import shlex
import socket
import tarfile
from contextlib import closing
from functools import partial
from importlib.metadata import version
from pathlib import Path

import pytest
import torch

from boxes import Box
from scripted import ScriptedSampler, chat_server, fence, read_lines, with_template
from termrise.configs.errors import UserError
from termrise.configs.loader import dump_recipe, load_recipe
from termrise.configs.schema import RolloutConfig
from termrise.configs.stages import RprConfig
from termrise.envs.runtime.bundles import install_bundle, install_harnesses
from termrise.envs.wrappers.stack import open_env
from termrise.training.algorithms.batch import Batch
from termrise.training.algorithms.update import update_actor
from termrise.training.models.actor import Actor
from termrise.training.models.learner import Learner
from termrise.training.models.packing import Packer
from termrise.training.prompts import prompt
from termrise.training.ranks import Ranks
from termrise.training.rollout.episode import Episode
from termrise.training.rollout.loop import Job
from termrise.training.rollout.messages import Sampling
from termrise.training.rollout.policy import TokenPolicy
from termrise.training.rollout.scaffolds import Retry, Scaffold, StateMachine
from termrise.training.rollout.stream import Rollouts
from termrise.training.rollout.template import ChatTemplate
from termrise.training.run.records import ModelStamp
from termrise.training.stages.rsr.stage import RsrStage

PROGRAMS = Path(__file__).parent.parent / "harnesses"
HOST, CODEX = Box("host"), RolloutConfig(harness="codex").harness[0].command
SOLVE, END = "echo done > out.txt", "<|im_end|>"


def scripted(body="agent()", name="harness"):
    """A harness that has the functions of tests/harnesses/plain.py, and runs `body`."""
    program = (PROGRAMS / "plain.py").read_text() + body
    return {"name": name, "command": f"python3 -c {shlex.quote(program)}"}


def call(name, **arguments):
    """Spelled more tightly than the template would."""
    return (
        f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, separators=(',', ':'))}\n</tool_call>{END}"
    )


@pytest.fixture
def play(tokenizer, make_task):
    def play(harness, replies, scaffold=Scaffold, task=None, tokenizer=tokenizer, sandbox=None, box=HOST, **settings):
        task, config = task or make_task(), RolloutConfig(harness=harness, error_retries=0, **settings)
        sampler = ScriptedSampler(tokenizer, replies)
        policy = TokenPolicy(sampler, ChatTemplate(tokenizer, config), config.max_context_tokens)
        make_env = partial(open_env, config=box.config(task, **sandbox or {}))
        with closing(Rollouts(config, policy, make_env, Ranks())) as rollouts:
            (episode,) = rollouts.submit([Job(task, 0, Sampling(0.5), scaffold)]).result()
        return episode, sampler

    return play


def sampled_in_context(episode):
    """For each call, in the order of time: the ids that it is trained after, and its own."""
    calls = [
        (segment.ids[: sum(len(s.ids) for s in segment.spans[:index])].tolist(), span.ids.tolist())
        for segment in episode.segments
        for index, span in enumerate(segment.spans)
        if span.kind == "reply"
    ]
    return list(episode.by_time(calls))


def as_sampled(sampler):
    return [(request.ids, ids) for request, ids in zip(sampler.requests, sampler.sampled, strict=True)]


def test_a_harness_plays_one_sequence_with_the_recipes_sampling(play, box, tokenizer):
    """The harness strips each reply, and the first is not tokenised as the tokenizer would do it."""
    odd = [token for letter in " Well é\n" for token in tokenizer.encode(letter)] + tokenizer.encode(fence("ls x"))
    episode, sampler = play(scripted(), [odd, fence(SOLVE), f"Done. {END}"], box=box, max_reply_tokens=77)
    played = episode.trajectory
    assert (played.verdict.outcome, played.stop, played.harness) == ("pass", "claimed", "harness")
    assert [(t.commands, t.failed, t.claim) for t in played.turns] == [
        (("ls x",), True, False),
        ((SOLVE,), False, False),
        ((), False, True),
    ]
    assert "No such file" in played.turns[0].observation
    assert len(episode.segments) == 1
    assert sampled_in_context(episode) == as_sampled(sampler)
    assert {(request.temperature, request.max_tokens) for request in sampler.requests} == {(0.5, 77)}


def test_retries_subagents_and_compaction_start_branches(play, tokenizer):
    body = """
main = [user(TASK)]
main += [ask(main), user("one")]
ask(main)
main += [ask(main), user("two")]
side = [user("Look around.")]
side += [ask(side), user("three")]
main += [ask(main), user("four")]
ask(side)
ask([user("In short: " + ask(main)["content"])])
"""
    letters = [[*(t for letter in f"reply {n}" for t in tokenizer.encode(letter)), 2] for n in range(8)]
    episode, sampler = play(scripted(body), letters)
    assert sampled_in_context(episode) == as_sampled(sampler)
    assert [sum(span.kind == "reply" for span in segment.spans) for segment in episode.segments] == [2, 2, 3, 1]
    assert sampler.requests[1].ids == sampler.requests[2].ids  # the retry keeps the first reply's own ids
    turns = episode.trajectory.turns
    assert [turn.observation for turn in turns] == ["one", "", "two", "three", "four", "", "", ""]
    assert [turn.malformed for turn in turns] == [False, True, *[False] * 6]
    stored = Episode.from_record(json.loads(json.dumps(episode.record())))
    steps = [step for step in stored.atif("model")["steps"] if step["source"] == "agent"]
    assert [(step["message"], step["metrics"]["completion_token_ids"]) for step in steps] == [
        (f"reply {n}", ids) for n, ids in enumerate(letters)
    ]


@pytest.mark.parametrize(
    ("body", "stop", "outcome", "said"),
    [
        (f"ask([user(TASK)]); run({SOLVE!r}); sys.exit('last words')", "harness", "pass", "exited with status 1"),
        ("ask([user(TASK)]); print('last words', flush=True); os.abort()", "harness", "fail", "status 134"),
        ("ask([user(TASK)]); print('last words', flush=True); time.sleep(99)", "time", "fail", "ran out of time"),
        ("print('last words', flush=True); time.sleep(99)", "time", "error", "without a reply from the model"),
        ("print('last words')", "harness", "error", "status 0 without a reply"),
        ("print('x' * 10**7, 'last words')", "harness", "error", "status 0"),
        ("ask([user(TASK)]); print('last words', flush=True)\nwhile 1: post('/x', {})", "harness", "fail", "50 req"),
        ("ask([user(TASK)]); print('last words', flush=True); run('pkill -9 perl')", "sandbox", "fail", "connection"),
        ("ask([user(TASK)]); print('last words'); ask([user('so ' * 9000)])", "tokens", "fail", "context length"),
    ],
)
def test_a_broken_harness_ends_its_episode_with_its_last_output(play, body, stop, outcome, said):
    played = play(scripted(body), lambda _: END, sandbox={"agent_timeout_s": 3})[0].trajectory
    assert (played.stop, played.verdict.outcome) == (stop, outcome)
    assert said in played.verdict.reason
    assert "last words" in played.verdict.reason


def test_a_flood_of_good_requests_meets_the_turn_limit(play):
    body = f"run({SOLVE!r})\nwith ThreadPoolExecutor(40) as pool: list(pool.map(ask, [[user(TASK)]] * 400))"
    episode, sampler = play(scripted(body), lambda _: END, max_turns=5)
    assert (episode.trajectory.stop, episode.trajectory.verdict.outcome, len(sampler.requests)) == ("turns", "pass", 5)


def test_the_sandbox_reaches_its_own_three_routes_and_nothing_else(play):
    with socket.create_server(("127.0.0.1", 0)) as server:
        body = f"""
good = {{"messages": [user("é" * 9)]}}
statuses = [
    post("/chat/completions", good, key="another episode's")[0],
    post("/../collective_rpc", good)[0],
    post("/load_lora_adapter", good)[0],
    post("/chat/completions", {{"messages": [user("x" * 2**24)]}})[0],
    *(post("/chat/completions", {{"messages": bad}})[0] for bad in (3, [], [3], [user(3)], [{{"role": "x"}}])),
    post("/responses", {{"input": "x", "previous_response_id": "resp_9"}})[0],
    post("/messages", [])[0],
    post("/chat/completions", good, chunked=True)[0],
    socket.socket().connect_ex(("127.0.0.1", {server.getsockname()[1]})) > 0,
]
ask([user(json.dumps(statuses))])
"""
        episode, sampler = play(scripted(body), lambda _: END)
    first, second = (sampler.tokenizer.decode(request.ids) for request in sampler.requests)
    assert "é" * 9 in first
    assert json.dumps([401, 404, 404, 413, *[400] * 7, 200, True]) in second
    assert episode.trajectory.stop == "claimed"


def test_an_objection_starts_the_harness_again_beside_the_server_that_it_left(play):
    loop = "(while sleep 0.05; do [ -e /tmp/go ] && echo done > out.txt; done) >/dev/null 2>&1 &"
    replies = [fence(loop), END, fence("touch /tmp/go; sleep 1"), END]
    assert play(scripted(), replies, Retry)[0].trajectory.verdict.success


def test_a_harness_that_starts_again_shows_the_objection_beside_the_hints(play):
    harness = scripted("run(ask([user(TASK)])['content'])")
    episode, sampler = play(harness, [f"true{END}", SOLVE + END], partial(Retry, ["printf"]))
    second = sampler.tokenizer.decode(sampler.requests[1].ids)
    assert ("printf" in second, prompt("rollout/retry") in second) == (True, True)
    assert [(turn.claim, turn.failed) for turn in episode.trajectory.turns] == [(True, False)] * 2


def test_a_reference_to_an_earlier_item_stands_for_that_item(play):
    body = """
(item,) = post("/responses", {"input": TASK})[1]["output"]
for id in (item["id"], "unknown"):
    post("/responses", {"input": [user(TASK), {"type": "item_reference", "id": id}, user("Go on.")]})
"""
    episode, sampler = play(scripted(body), lambda _: f"Well.{END}")
    assert (len(sampler.requests), len(episode.segments)) == (2, 1)


def test_a_degenerate_reply_does_not_stop_the_run(play):
    played = play(scripted(), ["<tool_call>" + "[" * 1500 + END], max_reply_tokens=2000)[0].trajectory
    assert (played.verdict.outcome, len(played.turns)) == ("fail", 1)


def test_tools_that_the_template_cannot_express_stop_the_run(play):
    body = "post('/messages', {'messages': [user(TASK)], 'tools': [{'name': 'f', 'input_schema': {}}]})"
    with pytest.raises(UserError, match=r"harness uses tools.*mini-swe-agent-text"):
        play(scripted(body), [END])


def test_an_instruction_stays_text(play, make_task):
    text = "-n '$(echo done > out.txt)' \"`false`\" é <|im_end|>\n\\n"
    episode, sampler = play(scripted(), [END], task=make_task({"instruction.md": text}))
    assert (episode.trajectory.verdict.outcome, episode.trajectory.instruction) == ("fail", text)
    assert text in sampler.tokenizer.decode(sampler.requests[0].ids)


def test_help_is_added_by_the_proxy_and_can_be_stripped(play, tokenizer):
    replies = [fence("ls"), fence(SOLVE), f"Done.{END}"]
    helped, _ = play(scripted(), replies, partial(StateMachine, ["ls", "echo"]))
    plain, _ = play(scripted(), replies)
    (segment,) = helped.segments
    assert [tokenizer.decode(s.ids).split()[-1] for s in segment.spans if s.kind == "scaffolding"] == [
        "ls",
        "echo",
        "finish",
    ]
    texts = (tokenizer.decode(each.segments[0].ids) for each in (helped.without_scaffolding(), plain))
    assert next(texts) == next(texts)


def test_rsr_discovers_in_one_harness_and_trains_in_another(make_context, tmp_path):
    def reply(context):
        return (
            END
            if SOLVE in context.rpartition("Write done")[2].replace("Hint", "") and "```" in context
            else fence(SOLVE)
        )

    finder, target = (scripted(f"agent({name!r})", name) for name in ("finder", "target"))
    discovery = {"harness": finder, "attempts": 1, "scaffolds": "plain"}
    stage = {"kind": "rsr", "discovery": discovery, "rewrite": {"planner": "extract", "executions": 1}}
    context = make_context(stage, reply, rollout={"harness": target})
    (row,) = RsrStage(context.recipe.stages[0], context)._discover_and_rewrite()
    played = read_lines(context.folder / "episodes.jsonl")
    assert [(each["harness"], each["scaffold"]) for each in played] == [("finder", "plain"), ("target", "runbook")]
    text = context.rollouts.policy.template.decode(row["input_ids"])
    assert ("target" in text, "finder" in text, "Milestones" in text) == (True, False, False)


def test_a_run_mixes_harnesses_with_the_own_loops_logprob_gap(train, cli, easy_recipe, tmp_path):
    solves = scripted(f"talk = [user(TASK)]; talk += [ask(talk), user('go')]; ask(talk); run({SOLVE!r})", "solves")
    mix = json.dumps([solves, scripted("ask([user(TASK)])", "idles"), "termrise"])
    critic = "{cold_start: true, warmup_steps: 0, calibration_steps: 0}"
    stages = f"[{{kind: rpr, steps: 1, tasks_per_step: 3, actor_lr: 1.0e-4, critic: {critic}}}]"
    last = train(easy_recipe, f"rollout.harness={mix}", f"stages={stages}")[-1]
    rates = {name: rate["pass_rate"] for name, rate in last["eval"]["harnesses"].items()}
    assert rates == {"solves": 1, "idles": 0, "termrise": 1}
    (step,) = (row for row in read_lines(tmp_path / "run/metrics.jsonl") if row["phase"] == "ppo")
    assert (step["harnesses/solves/pass_rate"], step["harnesses/idles/pass_rate"]) == (1, 0)
    assert step["logprob_gap"] < 1e-4 < step["actor/grad_norm"]
    assert cli("export", tmp_path / "run", "--out", tmp_path / "export").returncode == 0
    card = (tmp_path / "export/README.md").read_text()
    assert "worked in solves, idles, termrise" in card
    assert "| idles | 0.0%" in card


def test_an_endpoint_plays_in_a_harness_and_its_outage_is_an_error(cli, make_task, tmp_path):
    def respond(request):
        _, asked, *rest = request["messages"]
        return 503 if "later" in asked["content"] else "Done." if rest else f"```bash\n{SOLVE}\n```"

    make_task(name="a"), make_task({"instruction.md": "Write done later."}, name="b")
    (program := tmp_path / "my agent.py").write_text((PROGRAMS / "plain.py").read_text() + "agent()")
    keys = [f"rollout.harness.files={program}", 'rollout.harness.command=python3 "$TERMRISE_HARNESS/my agent.py"']
    with chat_server(respond, whole=True) as url:
        result = cli("eval", url, "--tasks", tmp_path / "tasks", "--json", "endpoint.retries=0", *keys)
    *attempts, summary = map(json.loads, result.stdout.splitlines())
    assert [attempt["outcome"] for attempt in attempts] == ["pass", "error"]
    assert summary["harnesses"]["harness"]["errors"] == 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["rollout.harness=mini-swe"], 'give a command.*did you mean "mini-swe-agent"'),
        (["rollout.harness={comand: x}"], 'comand: unknown key; did you mean "command"'),
        (["rollout.harness=[codex, Codex]"], "the same name"),
        (["rollout.harness=codex", "stages=[{kind: rig}]"], "cannot see a harness's commands"),
        (["rollout.harness=codex", "stages=[{kind: rsr, rewrite: {examples: true}}]"], "rewrite.examples: only"),
    ],
)
def test_a_wrong_harness_is_named(keys, message):
    with pytest.raises(UserError, match=message):
        load_recipe(None, ["model.name=x", *keys])


def test_a_missing_file_is_named_by_prepare(cli, make_task):
    result = cli("tasks", "prepare", make_task().path, "--set", "rollout.harness={command: x, files: absent.py}")
    assert (result.returncode, "absent.py does not exist" in result.stderr) == (2, True)


def test_an_edit_of_a_harness_reaches_the_next_run_of_a_process_and_not_the_present_one(tmp_path):
    (program := tmp_path / "agent.sh").write_text("old")
    recipe = load_recipe(None, ["model.name=x", "rollout.harness.command=x", f"rollout.harness.files={program}"])

    def installed():
        with tarfile.open(install_bundle(recipe.rollout.harness[0], recipe.sandbox)) as tar:
            return tar.extractfile("agent.sh").read()

    install_harnesses(recipe)
    program.write_text("new")
    assert installed() == b"old"
    install_harnesses(recipe)
    assert installed() == b"new"


def test_a_ready_harness_is_stored_whole_and_a_secret_is_not(tmp_path):
    recipe = load_recipe(None, ["model.name=x", "rollout.harness=[codex, mini-swe-agent, mini-swe-agent-text]"])
    (tmp_path / "again.yaml").write_text(dump_recipe(recipe))
    assert load_recipe(str(tmp_path / "again.yaml")) == recipe
    secret = load_recipe(None, ["model.name=x", "rollout.harness={name: codex, env: {MY_API_KEY: a1b2c3d4e5}}"])
    assert "a1b2c3d4e5" not in dump_recipe(secret)


def test_a_shared_model_cannot_make_the_host_read_or_install(tmp_path):
    harnesses = [{"command": "x", "files": ["~"], "packages": ["x"]}, {"name": "codex", "packages": ["x"]}]
    sandbox = {"network": {"agent": "host"}, "pass_env": ["HOME"], "max_output_bytes": 9}
    ModelStamp(settings={"rollout": {"harness": harnesses}, "sandbox": sandbox}).write(tmp_path / "termrise.json")
    recipe = load_recipe(None, ["model.name=x"], ModelStamp.of(tmp_path).settings)
    own, ready = recipe.rollout.harness
    assert (own.needs_installing, ready) == (False, RolloutConfig(harness="codex").harness[0])
    assert recipe.sandbox.model_dump(exclude_defaults=True) == {"max_output_bytes": 9}


@pytest.mark.integration
@pytest.mark.slow
@pytest.mark.boxes("host", "docker")
def test_the_official_clients_stream_and_call_tools(play, box, tokenizer, image_store):
    command = '"$TERMRISE_HARNESS/bin/python" "$TERMRISE_HARNESS/clients.py"'
    packages = [f"{name}=={version(name)}" for name in ("openai", "anthropic")]
    harness = {"command": command, "packages": packages, "files": [str(PROGRAMS / "clients.py")]}
    turn = [f"I add.\n{call('add', numbers=[1, 2], exact=True)}", f"It is 3.{END}"]
    qwen, store = with_template(tokenizer, "qwen2_5"), {"store": image_store}
    episode, sampler = play(harness, turn * 7, tokenizer=qwen, box=box, sandbox=store)
    assert (episode.trajectory.verdict.outcome, episode.trajectory.stop) == ("pass", "claimed"), (
        episode.trajectory.verdict
    )
    assert len(episode.segments) == 7
    assert sampled_in_context(episode) == as_sampled(sampler)


@pytest.mark.integration
@pytest.mark.slow
@pytest.mark.boxes("overlay", "docker")
@pytest.mark.parametrize("name", ["mini-swe-agent", "mini-swe-agent-text"])
def test_the_real_mini_swe_agent_solves_a_task(play, box, tokenizer, image_store, name):
    commands = ["cat absent", SOLVE, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"]
    replies = [f"```mswea_bash_command\n{c}\n```{END}" if "text" in name else call("bash", command=c) for c in commands]
    qwen, store = with_template(tokenizer, "qwen2_5"), {"store": image_store}
    episode, sampler = play(name, replies, tokenizer=qwen, box=box, sandbox=store)
    played = episode.trajectory
    assert (played.verdict.outcome, played.stop, len(episode.segments)) == ("pass", "claimed", 1), played.verdict
    assert (played.commands, played.failed_turns) == (commands[:2], 1)
    assert sampled_in_context(episode) == as_sampled(sampler)


@pytest.mark.integration
@pytest.mark.slow
@pytest.mark.boxes("overlay", "docker")
def test_the_real_codex_solves_a_task_with_a_subagent_and_a_compaction(play, box, tokenizer, image_store, tiny, cpu):
    def reply(context):
        last = context.rpartition("<|im_start|>user")[2]
        if "Say hello." in last:
            return f"Hello.{END}"
        if started := re.search(r'"agent_id":"(.*?)"', last):
            return call("multi_agent_v1__wait_agent", targets=[started[1]])
        if "COMPACTION" in last:
            return f"My summary.{END}"
        if "My summary." in context:
            return f"Done.{END}" if "tool_response" in last else call("exec_command", cmd=SOLVE)
        if "Hello." in last:  # its output fills the context
            return call("exec_command", cmd="seq 1000 1900")
        if "1900" in last:
            return call("exec_command", cmd="true")
        return call("multi_agent_v1__spawn_agent", message="Say hello.")

    qwen, store = with_template(tokenizer, "qwen2_5"), {"store": image_store}
    harness = {"name": "codex", "command": CODEX.replace(" exec ", " exec -c model_auto_compact_token_limit=12000 ")}
    episode, sampler = play(harness, reply, tokenizer=qwen, box=box, sandbox=store, max_context_tokens=32768)
    played = episode.trajectory
    assert (played.verdict.outcome, played.stop) == ("pass", "claimed"), played.verdict
    assert {"Hello.", "My summary."} <= {turn.reply for turn in played.turns}
    assert len(episode.segments) == 4  # the work, the subagent, the summary, and the work after it
    assert sampled_in_context(episode) == as_sampled(sampler)

    batch = Batch([episode], Packer(32768, cpu.device))
    (pack,) = next(batch.minibatches(1)).packs
    assert len(pack.targets) == sum(map(len, sampler.sampled))
    assert len(pack.ids) < 0.7 * sum(len(segment.ids) for segment in episode.segments)
    actor = Learner(module := Actor(tiny, cpu), cpu, [{"params": module.parameters(), "lr": 1e-3}])
    advantages = torch.ones_like(batch.sampler_logprobs)
    assert update_actor(actor, batch, advantages, None, RprConfig()).update.grad_norm > 0
