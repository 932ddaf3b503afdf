"""Each protocol and thinking mode, against published chat templates."""

import json

import atif
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scripted import damaged, fence, typing, with_template
from termrise.configs.errors import UserError
from termrise.configs.schema import RolloutConfig
from termrise.envs.logs.read_atif import read_atif
from termrise.envs.trajectory import Keys, Turn
from termrise.training.rollout.calls import CallReader
from termrise.training.rollout.messages import Message, Reply, split_reasoning
from termrise.training.rollout.protocols.choice import PROTOCOLS, make_protocol
from termrise.training.rollout.protocols.tools import TOOLS
from termrise.training.rollout.template import ChatTemplate
from termrise.training.rollout.template_checks import check_template

END, SOLVE = "<|im_end|>", "echo done > out.txt"


def call(name, tagged, **arguments):
    if not tagged:
        return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def spelled(protocol, command, tagged=False):
    """No command is a claim."""
    if protocol == "tools":
        return call("bash", tagged, command=command) if command else call("finish", tagged)
    if protocol == "bash":
        return fence(command or "exit").removesuffix(END)
    return typing(*([f"{command}\n"] if command else []), done=not command, xml=protocol.endswith("xml"), wait_s=0.2)


def served(trajectory, count, config):
    """The messages that a client would send for turn `count`."""
    messages = [{"role": "system", "content": trajectory.system}] if trajectory.system else []
    messages.append({"role": "user", "content": trajectory.opening or trajectory.instruction})
    for turn in trajectory.turns[:count]:
        reply, seen = {"role": "assistant", "content": turn.reply}, turn.observation or "(no output)"
        reply |= {"reasoning_content": turn.reasoning} if config.thinking == "keep" else {}
        if called := config.protocol == "tools" and turn.commands:
            reply["tool_calls"] = [{"function": {"name": "bash", "arguments": {"command": turn.commands[0]}}}]
        messages += [reply, {"role": "tool" if called else "user", "content": seen}]
    return messages


def assert_exact(episode, sampler):
    """Each trained token was sampled, after just the ids that come before it."""
    trained = []
    for segment in episode.segments:
        before = []
        for span in segment.spans:
            trained += [(before, span.ids.tolist())] if span.kind == "reply" else []
            before = before + span.ids.tolist()
    sampled = [(request.ids, ids) for request, ids in zip(sampler.requests, sampler.sampled, strict=True)]
    assert episode.by_time(trained) == sampled


@pytest.mark.parametrize("name", ["qwen3", "qwen3_6"])
@pytest.mark.parametrize("thinking", ["off", "keep", "drop"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_trained_ids_are_sampled_ids_and_each_context_is_what_serving_gives(play, tokenizer, protocol, thinking, name):
    tokenizer, tagged = with_template(tokenizer, name), name == "qwen3_6"
    thought = f"{'' if tagged else '<think>' + chr(10)}Not {spelled(protocol, 'touch ran', tagged)}\n</think>\n\n"
    answers = [
        spelled(protocol, "ls", tagged),
        "Hm.",
        spelled(protocol, SOLVE, tagged),
        *[spelled(protocol, "", tagged)] * 2,
    ]
    texts = [("" if thinking == "off" else thought) + answer for answer in answers]
    replies = [[token for letter in text for token in tokenizer.encode(letter)] + [2] for text in texts]  # split oddly
    episode, sampler = play(replies, tokenizer=tokenizer, protocol=protocol, thinking=thinking)

    trajectory, config = episode.trajectory, RolloutConfig(protocol=protocol, thinking=thinking)
    assert (trajectory.commands, trajectory.stop, trajectory.verdict.outcome) == (["ls", SOLVE], "claimed", "pass")
    assert [turn.malformed for turn in trajectory.turns[:3]] == [False, True, False]
    assert_exact(episode, sampler)
    options = {"off": {"enable_thinking": False}, "keep": {"preserve_thinking": True}, "drop": {}}[thinking]
    options |= {"tools": list(TOOLS)} if protocol == "tools" else {}
    for count, request in enumerate(sampler.requests):
        messages = served(trajectory, count, config)
        expected = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, **options)
        assert tokenizer.decode(request.ids) == expected
    assert ("touch ran" in expected) == (thinking == "keep")
    assert len(episode.segments) == (len(trajectory.turns) if thinking == "drop" else 1)

    document = json.loads(json.dumps(episode.atif("model")))
    steps = [step for step in atif.Trajectory.model_validate(document).steps if step.source == "agent"]
    assert [(s.metrics.completion_token_ids, s.metrics.prompt_token_ids) for s in steps] == [
        (ids, None) for ids in sampler.sampled
    ]
    assert read_atif(document).trajectory == trajectory


@pytest.mark.parametrize("thinking", ["off", "keep", "drop"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_full_context_is_summarised_and_training_stays_exact(play, tokenizer, protocol, thinking):
    tokenizer = with_template(tokenizer, "qwen3")
    asides = {"Write them a summary": "I counted.", "You may ask them": "How far?", "Answer each": "To 60."}
    ending = iter([SOLVE, "", ""])

    def reply(context):
        asked = context.rpartition("<|im_start|>user")[2]
        said = next((text for cue, text in asides.items() if cue in asked), None)
        said = said or spelled(protocol, next(ending) if "Their answers" in context else "seq 60")
        return ("" if thinking == "off" else "<think>\nHm.\n</think>\n\n") + said + END

    limits = {"max_context_tokens": 1500, "max_reply_tokens": 120}
    episode, sampler = play(reply, tokenizer=tokenizer, protocol=protocol, thinking=thinking, **limits)
    trajectory = episode.trajectory
    assert (trajectory.stop, trajectory.verdict.outcome) == ("claimed", "pass")
    ((at, handoff),) = [(index, turn.handoff) for index, turn in enumerate(trajectory.turns) if turn.handoff]
    assert [aside.reply.strip() for aside in handoff.asides] == list(asides.values())
    assert_exact(episode, sampler)
    assert max(len(segment.ids) for segment in episode.segments) <= 1500

    config, questions = RolloutConfig(protocol=protocol, thinking=thinking), handoff.asides[1]
    after = [("user", questions.prompt), ("assistant", questions.reply), ("user", handoff.message)]
    messages = served(trajectory, 0, config) + [{"role": role, "content": text} for role, text in after]
    options = {"enable_thinking": thinking != "off"} | ({"tools": list(TOOLS)} if protocol == "tools" else {})
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **options)
    assert tokenizer.decode(sampler.requests[at + 3].ids) == expected

    document = atif.Trajectory.model_validate(episode.atif("model"))
    asked = [step for step in document.subagent_trajectories[0].steps if step.source == "agent"]
    assert [step.metrics.completion_token_ids for step in asked] == sampler.sampled[at : at + 3]


def test_reasoning_is_closed_at_its_budget_and_the_closing_is_not_trained(play, tokenizer):
    tokenizer = with_template(tokenizer, "qwen3")
    replies = [
        "<think>\n" + "and on " * 99,
        fence(SOLVE),
        "<think>\nDone.\n</think>\n\n" + fence("exit"),
        fence("exit"),
    ]
    episode, sampler = play(replies, tokenizer=tokenizer, max_thinking_tokens=30, max_reply_tokens=60)
    assert episode.trajectory.verdict.success
    assert [request.max_tokens for request in sampler.requests[:2]] == [
        30,
        30 - len(tokenizer.encode("\n</think>\n\n")),
    ]
    assert tokenizer.decode(sampler.requests[1].ids).endswith("\n</think>\n\n")
    assert len(episode.turns) == len(episode.trajectory.turns) == 2
    assert_exact(episode, sampler)


def test_a_command_in_reasoning_that_never_ends_does_not_run(play, tokenizer):
    episode, _ = play([fence(SOLVE)], tokenizer=with_template(tokenizer, "qwen3_6"), max_turns=1)
    assert (episode.trajectory.commands, episode.trajectory.verdict.outcome) == ([], "fail")


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("command", ["sed 's/<think>.*</think>//' f", "grep '<think>' f", "grep '</think>' f"])
def test_the_tags_within_a_command_are_text(protocol, command):
    answer = spelled(protocol, command)
    assert split_reasoning(answer) == ("", answer)
    assert (
        split_reasoning(f"<think>a {{</think>{answer}")
        == split_reasoning(f"a {{</think>{answer}", True)
        == ("a {", answer)
    )


def test_stripping_scaffolding_leaves_the_plain_context_when_the_template_trims(tokenizer):
    template, text = ChatTemplate(with_template(tokenizer, "qwen3_6")), "$\n\n\n"
    helped, plain = (
        template.encode(template.render([Message("user", text, aid=aid)]), "prompt") for aid in ("Hint", "")
    )
    stripped = [token for span in helped if span.kind != "scaffolding" for token in span.ids]
    assert template.decode(stripped) == template.decode(plain[0].ids)


def test_terminus_needs_two_claims_in_a_row(play):
    claim, look = spelled("terminus-2", ""), spelled("terminus-2", "ls")
    episode, _ = play([reply + END for reply in (claim, look, claim, "Hm.", claim, look)], protocol="terminus-2")
    assert (len(episode.trajectory.turns), episode.trajectory.stop) == (5, "claimed")


@pytest.mark.parametrize("protocol", ["bash", "terminus-2"])
def test_a_claim_brings_the_next_steps_instruction(play, make_task, protocol):
    files = {"task.toml": "[[steps]]\nname = 'a'\n[[steps]]\nname = 'b'", "instruction.md": None}
    for step in "ab":
        files[f"steps/{step}/instruction.md"] = f"Make the file {step}."
        files[f"steps/{step}/tests/test.sh"] = f"[ -e {step} ] && r=1; echo ${{r:-0}} > /logs/verifier/reward.txt"
    claims = [""] * (1 + (protocol != "bash"))
    replies = [spelled(protocol, command) + END for command in ("touch a", *claims, "touch b", *claims)]
    episode, sampler = play(replies, make_task(files), protocol=protocol)
    told = ["Make the file b." in sampler.tokenizer.decode(request.ids) for request in sampler.requests]
    assert told == [False] * (1 + len(claims)) + [True] * (1 + len(claims))
    assert episode.trajectory.verdict.success


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("smollm2", {"protocol": "tools"}, "rollout.protocol: .* has no tool calls"),
        ("gemma", {}, "rollout.protocol: .* takes no system message"),
        ("gemma", {"protocol": "terminus-2"}, "rollout.summarise: .* two user messages"),
        ("qwen3_thinking_2507", {"thinking": "off"}, "rollout.thinking: .* always starts with reasoning"),
        ("gptoss", {"one_line": True}, "rollout.one_line: .* channels"),
        ("qwen3_6", {"one_line": True}, "rollout.one_line: "),
    ],
)
def test_what_a_template_cannot_express_is_refused_by_name(tokenizer, name, keys, message):
    with pytest.raises(UserError, match=message):
        check_template(ChatTemplate(with_template(tokenizer, name), RolloutConfig(**keys)))


def test_harbors_prompts_need_harbor(tmp_path):
    with pytest.raises(UserError, match=r"rollout\.prompts: Harbor is not installed"):
        make_protocol(RolloutConfig(protocol="terminus-2", prompts="harbor", harbor_env=str(tmp_path)))


@pytest.mark.parametrize("protocol", ["terminus-2", "terminus-2-xml"])
@given(data=st.data())
def test_a_broken_terminus_reply_is_read_or_complained_of(protocol, data):
    text = data.draw(damaged(typing("ls\n", "C-c", done=True, xml=protocol.endswith("xml"))))
    action = make_protocol(RolloutConfig(protocol=protocol)).parse(Reply(text))
    assert not (action.complaint and (action.keys or action.claim))
    assert all(0 <= keys.wait_s <= 60 and isinstance(keys.text, str) for keys in action.keys)


@pytest.mark.parametrize("name", ["qwen3", "qwen3_6"])
def test_a_broken_tool_call_is_read_or_complained_of(tokenizer, name):
    reader = CallReader(ChatTemplate(with_template(tokenizer, name)), TOOLS)

    @given(damaged(call("bash", name == "qwen3_6", command="ls") + call("finish", name == "qwen3_6")))
    def check(written):
        text, calls = reader.read(written, 0)
        action = make_protocol(RolloutConfig(protocol="tools")).parse(Reply(text, calls=calls))
        assert bool(action.complaint) != bool(action.commands or action.claim)

    check()


@pytest.mark.parametrize("protocol", ["terminus-2", "terminus-2-xml"])
@given(texts=st.lists(st.text(), max_size=3), claim=st.booleans())
def test_any_keystrokes_survive_being_spelled(protocol, texts, claim):
    terminus, keys = make_protocol(RolloutConfig(protocol=protocol)), tuple(Keys(text, 2) for text in texts)
    action = terminus.parse(terminus.spell(Turn("", keys=keys, claim=claim)))
    assert (action.keys, action.claim) == (keys, claim)


@given(st.lists(st.sampled_from(["<think>", "</think>", "x"])), st.booleans())
def test_nothing_between_the_tags_is_ever_the_answer(pieces, opened):
    inside, text = opened, ""
    for piece in pieces:
        inside = {"<think>": True, "</think>": False}.get(piece, inside)
        text += "secret" if piece == "x" and inside else piece
    assert "secret" not in split_reasoning(text, opened)[1]
