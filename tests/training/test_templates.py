"""Every chat template of TRL's collection, and SmolLM3's, under the `tools` protocol."""

import asyncio
import copy
import re
from dataclasses import replace
from importlib.resources import files

import pytest

from scripted import ScriptedSampler, reply_span, with_template
from termrise.configs.errors import UserError
from termrise.configs.schema import RolloutConfig
from termrise.training.rollout.calls import CallReader
from termrise.training.rollout.conversation import answers
from termrise.training.rollout.messages import Message, ReplyShape, Sampling, ToolCall
from termrise.training.rollout.policy import TokenPolicy
from termrise.training.rollout.protocols.tools import TOOLS
from termrise.training.rollout.template import ChatTemplate
from termrise.training.rollout.template_checks import check_template

SOURCES = {path.stem: path.read_text() for path in sorted((files("trl") / "chat_templates").glob("*.jinja"))}
WITHOUT_CALLS = re.compile(
    r"(cohere2?|gemma3?|idefics\d|llama3|llama3_1_v2|llava_next|mistral|olmo3_think|phi\w+|qwen2|qwen2_base|qwen2_5_vl"
    r"|smol\w+)(_v\d)?(_training)?"
)
# With what each family's models hand over to their tools. The others use <|im_end|>.
HANDOVER = {
    "deepseek": "<\uff5cend\u2581of\u2581sentence\uff5c>",
    "(diffusion_)?gemma": "<|tool_response>",
    "glm": "<|observation|>",
    "gptoss": "<|call|>",
    "inkling": "<|content_model_end_sampling|>",
    "laguna": "</assistant>",
    "llama": "<|eot_id|>",
    "mistral": "<eos>",
    "muse": "<|eot|>",
}
START = [Message("system", "the rules"), Message("user", "the task")]
COMMAND = "cat > a <<'E'\n  {\"a\": [1]} \\n é <think>\nE\necho 7"
BASH = ToolCall("bash", {"command": COMMAND})
SCHEMAS = {
    "path": {"type": "string"},
    "old": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    "-n": {"type": "integer"},
    "all": {"type": "boolean"},
    "edits": {"type": "array", "items": {"type": "object", "properties": {"to": {"type": "string"}}}},
}
OTHER_TOOLS = [
    {"type": "function", "function": {"name": "stop"}},
    {"type": "function", "function": {"name": "mcp__fs-edit", "parameters": {"type": "object", "properties": SCHEMAS}}},
]
EDIT = {"path": "7", "old": "    x\n", "-n": 7, "all": False, "edits": [{"to": "a, b)", "at": [1.5, True]}]}


@pytest.fixture(scope="module")
def marked():
    """A tokenizer of bytes, with every template's markers as special tokens."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    inner = Tokenizer(models.BPE({c: i for i, c in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    inner.pre_tokenizer, inner.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    pattern = r'<\|[\w"]+\|?>|<\w+\|>|<\uff5c[\w\u2581]+\uff5c>|</?assistant>|\[/?(?:THINK|TOOL_\w+|ARGS|INST)\]'
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=inner, bos_token="<bos>", eos_token="<eos>")
    tokenizer.add_tokens(sorted({*re.findall(pattern, "".join(SOURCES.values())), "<|eom_id|>"}), special_tokens=True)
    return tokenizer


class Stopping(ScriptedSampler):
    """Like a real sampler, it writes on until a stop token."""

    async def sample(self, request):
        ids = (await super().sample(request)).ids.tolist()
        return reply_span(ids[: next((at + 1 for at, token in enumerate(ids) if token in request.stop_ids), None)])


def template_of(tokenizer, name, **keys):
    return ChatTemplate(with_template(tokenizer, name), RolloutConfig(protocol="tools", **keys))


def reply_to(template, messages, written, max_tokens=4000):
    """The reply, and all the text that is trained on."""
    chat = TokenPolicy(Stopping(template.tokenizer, [written, ""]), template, 10**5).open(Sampling(1.0), 0)
    reply = asyncio.run(chat.reply(messages, ReplyShape(max_tokens, tools=TOOLS)))
    return reply, template.decode(chat.segments[-1].ids[chat.segments[-1].generated].tolist())


def as_sampled(template, messages, tools=TOOLS):
    spans = template.encode(template.written(messages, tools), "reply")
    return "".join(template.decode(span.ids) for span in spans)


def made(calls):
    return [(call.name, call.arguments) for call in calls]


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.slow] * ("training" in n)) for n in SOURCES])
def test_each_template_that_can_express_calls_plays_them_and_stops_after_them(marked, name):
    if WITHOUT_CALLS.fullmatch(name):
        with pytest.raises(UserError, match=r"rollout\.protocol|model\.name"):
            check_template(template_of(marked, name))
        return
    check_template(template := template_of(marked, name))
    end = next((token for family, token in HANDOVER.items() if re.match(family, name)), "<|im_end|>")
    messages = list(START)
    for call in (BASH, ToolCall("finish", {})):
        written = as_sampled(template, [*messages, Message("assistant", "", calls=(call,))])
        reply, trained = reply_to(template, messages, f"{written}{end}invented{written}<eos>")
        assert (made(reply.calls), reply.text, reply.cut, trained) == (made([call]), "", False, written + end)
        messages += [reply.message, *answers(reply.message, "the result")]

    both = Message("assistant", "I look.", calls=(replace(BASH, id="call00001"), ToolCall("bash", {"command": "pwd"})))
    context = template.render([*START, both, *answers(both, "", ["first result", "second result"])], TOOLS)
    assert all(text in context for text in ("lasting shell", "the rules", "echo 7", "pwd", "first res", "second res"))

    for call in (ToolCall("mcp__fs-edit", EDIT), ToolCall("stop", {})):
        written = as_sampled(template, [*START, Message("assistant", "", calls=(call,))], OTHER_TOOLS)
        answer = template.channels.split(written, template.channels.is_open(template.render(START)))[1]
        assert made(CallReader(template, OTHER_TOOLS).read(answer, 0)[1]) == made([call])
        for cut in range(len(answer)):  # nothing incomplete runs
            assert made(CallReader(template, OTHER_TOOLS).read(answer[:cut], 0)[1]) in ([], made([call]))


def test_glm_does_not_invent_its_tools_result(marked):
    call = "<tool_call>bash<arg_key>command</arg_key><arg_value>ls</arg_value></tool_call><|observation|>"
    written = f"{call}fake<|assistant|><tool_call>finish</tool_call><|user|>"
    template = template_of(marked, "glm4_7", thinking="off")
    reply, trained = reply_to(template, START, written)
    assert (made(reply.calls), trained) == ([("bash", {"command": "ls"})], call)
    ends = [template.decode([template.end_of(message)]) for message in (reply.message, Message("assistant", "y"))]
    assert ends == ["<|observation|>", "<|user|>"]


LS = '{"command": "ls"}'


@pytest.mark.parametrize(
    ("name", "written", "reasoning", "text"),
    [
        (
            "gptoss",
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary<|message|>I look.<|end|>"
            f"<|start|>assistant<|channel|>commentary to=functions.bash <|constrain|>json<|message|>{LS}<|call|>",
            "Hm.",
            "I look.",
        ),
        ("mistral_large_4", f"[THINK][TOOL_CALLS]a[ARGS]{{}}[/THINK][TOOL_CALLS]bash[ARGS]{LS}<eos>", "[TOOL", ""),
        (
            "gemma4",
            '<|channel>thought\nHm.<channel|>So.<|tool_call>call:bash{command:<|"|>ls<|"|>}<tool_call|><|tool_response>',
            "Hm.",
            "So.",
        ),
        ("llama3_1", f'<|python_tag|>{{"type": "function", "name": "bash", "parameters": {LS}}}<|eom_id|>', "", ""),
        ("qwen3", "<tool_call>{'name': 'bash', 'arguments': {'command': 'ls'}}<|im_end|>", "", ""),
        ("qwen3_coder", "<function=bash><parameter=command>ls</parameter></function><|im_end|>", "", ""),
        ("lfm2_2_5", '<|tool_call_start|>[bash(command="ls")]<|tool_call_end|>I look.<|im_end|>', "", "I look."),
    ],
)
def test_calls_are_read_as_models_write_them_and_not_only_as_templates_do(marked, name, written, reasoning, text):
    reply, _ = reply_to(template_of(marked, name), START, written)
    assert (made(reply.calls), reply.text, reply.cut) == ([("bash", {"command": "ls"})], text, False)
    assert reply.reasoning.startswith(reasoning)


@pytest.mark.parametrize("name", ["gptoss", "inkling", "muse_spark", "mistral_large_4", "gemma4_v5", "glm4_7"])
def test_reasoning_is_told_from_the_answer_in_each_familys_marks(marked, name):
    template = template_of(marked, name)
    message = Message("assistant", "```bash\nls\n```", "```bash\nrm a\n```")
    written = as_sampled(template, [*START, message]) + template.decode([template.end_of(message)])
    assert reply_to(template, START, written)[0].message == message


def test_a_back_reference_that_a_call_did_not_escape_stays_as_written(marked):
    command = r"sed 's/\(a\)/\1/' f | tr '\0' x"
    written = f'<tool_call>{{"name": "bash", "arguments": {{"command": "{command}"}}}}</tool_call>'
    assert made(CallReader(template_of(marked, "qwen3"), TOOLS).read(written, 0)[1]) == [("bash", {"command": command})]


def test_whole_calls_outlast_a_cut_in_the_prose_but_not_a_broken_call(marked):
    template, call = template_of(marked, "qwen3"), f'<tool_call>{{"name": "bash", "arguments": {LS}}}</tool_call>'
    assert len(reply_to(template, START, f"{call}\nThis lists the files", len(call) + 9)[0].calls) == 1
    assert not reply_to(template, START, call * 2, len(call) + 30)[0].calls
    assert not reply_to(template, START, f"{call.replace('}}', '}')}{call}<|im_end|>")[0].calls


@pytest.mark.parametrize("name", ["gemma4", "gemma4_v10"])
def test_gemmas_turn_goes_on_after_a_result_although_the_reply_had_words(marked, name):
    reply = Message("assistant", "I look.", calls=(BASH,))
    assert template_of(marked, name).render([*START, reply, *answers(reply, "x")], TOOLS).endswith("<tool_response|>")


def test_an_unknown_format_is_read_by_the_tokenizers_own_description(marked):
    from trl.chat_template_utils import qwen3_template

    tokenizer = copy.copy(marked)
    tokenizer.chat_template = SOURCES["qwen2_5"].replace("tool_call>", "act>").replace('"name"', '"id": 1, "name"')
    calls = qwen3_template["fields"]["tool_calls"] | {"open_pattern": "<act>", "close_pattern": "</act>"}
    tokenizer.response_template = qwen3_template | {"fields": qwen3_template["fields"] | {"tool_calls": calls}}
    reply, _ = reply_to(ChatTemplate(tokenizer), START, f'<act>{{"name": "bash", "arguments": {LS}}}</act><|im_end|>')
    assert made(reply.calls) == [("bash", {"command": "ls"})]


@pytest.mark.parametrize("thinking", ["off", "keep", "drop"])
def test_smollm3_plays_an_episode_with_its_calls_in_the_text(play, thinking):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM3-3B")
    check_template(ChatTemplate(tokenizer, RolloutConfig(protocol="tools", thinking=thinking)))
    thought = "" if thinking == "off" else "<think>\nHm.\n</think>\n"
    solve = '<tool_call>\n{"name": "bash", "arguments": {"command": "echo done > out.txt"}}\n</tool_call><|im_end|>'
    finish = '<tool_call>\n{"name": "finish", "arguments": {}}\n</tool_call><|im_end|>'
    episode, sampler = play(
        [thought + solve, thought + finish], tokenizer=tokenizer, protocol="tools", thinking=thinking
    )
    assert (episode.trajectory.verdict.outcome, episode.trajectory.stop) == ("pass", "claimed")
    assert solve in tokenizer.decode(sampler.requests[1].ids)
    assert len(episode.segments) == 1 + (thinking == "drop")
