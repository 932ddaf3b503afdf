import asyncio
import threading

import pytest
from pydantic import BaseModel, ValidationError

from scripted import chat_server
from termrise.configs.endpoints import AuthorConfig
from termrise.configs.errors import MachineError, UserError
from termrise.configs.loader import load_recipe
from termrise.envs.llm.client import BadReply, LLMClient
from termrise.envs.llm.edits import Edit, apply_edits


class Answer(BaseModel):
    word: str


def ask(url, store, *questions, **keys):
    author = LLMClient(AuthorConfig(url=url, **keys), store)

    async def run():
        return [(await author.ask(question, Answer, 0)).word for question in questions]

    return asyncio.run(run()), author.counts


@pytest.mark.parametrize(
    "reply",
    ['{"word": "a"}', 'Here:\n```json\n{"word": "a"}\n```', '<think>{"word": "b"}</think>{"x": 1} {"word": "a"}'],
)
def test_the_object_is_found_among_prose(reply, tmp_path):
    with chat_server(lambda _: reply) as url:
        assert ask(url, tmp_path, "q")[0] == ["a"]


def test_faults_are_repaired_or_waited_out_and_a_rerun_costs_nothing(tmp_path):
    cut = {"content": '{"word": "cut"}', "finish_reason": "length"}
    replies, said = [429, "rubbish", cut, '{"word": 3}', '{"word": "a"}'], []

    def respond(request):
        said.append(request["messages"][-1]["content"])
        return replies.pop(0)

    with chat_server(respond, whole=True) as url:
        words, counts = ask(url, tmp_path, "q", repairs=3)
        again, later = ask(url, tmp_path, "q")
    assert (words, counts["rate_limited"], counts["unusable"]) == (["a"], 1, 3)
    assert [problem in text for problem, text in zip(("no JSON", "cut off", "word:"), said[2:], strict=True)] == [
        True
    ] * 3
    assert (again, later["cached"], later["answered"]) == (["a"], 1, 0)


@pytest.mark.parametrize("reply", ["", '{"word": "a', '{"word": "\\ud800"}', '{"a": ' * 5000, '{"x": {"word": "a"}, '])
def test_rubbish_is_never_kept(reply, tmp_path):
    with chat_server(lambda _: reply) as url, pytest.raises(BadReply, match="no usable reply in 3 tries"):
        ask(url, tmp_path, "q")
    assert not list(tmp_path.iterdir())


def test_a_server_that_takes_no_schema_is_asked_without_one_from_then_on(tmp_path):
    with chat_server(lambda request: 400 if "response_format" in request else '{"word": "a"}', whole=True) as url:
        words, counts = ask(url, tmp_path, "q", "r")
    assert (words, counts["failed"], counts["answered"]) == (["a", "a"], 1, 2)


def test_the_budget_stops_the_work_and_what_was_paid_for_is_kept(tmp_path):
    with chat_server(lambda _: '{"word": "a"}') as url:
        with pytest.raises(MachineError, match=r"author\.token_budget"):
            ask(url, tmp_path, "q", "r", token_budget=2)
        assert ask(url, tmp_path, "q", "r", token_budget=2)[1]["cached"] == 1


def test_a_slow_server_is_named_with_the_key_to_raise(tmp_path):
    done = threading.Event()
    with chat_server(lambda _: done.wait(30) and "") as url:
        with pytest.raises(MachineError, match=r"raise author\.timeout_s"):
            ask(url, tmp_path, "q", timeout_s=0.2, retries=0, model="m")
        done.set()


def test_the_key_is_neither_stored_nor_shown(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-0123456789")
    with chat_server(lambda text: f'{{"word": "{key}"}}' if text.startswith("q") else (401, key)) as url:
        assert ask(url, tmp_path, "q")[0] == ["***"]
        with pytest.raises(MachineError) as refused:
            ask(url, tmp_path, "r")
    assert key not in str(refused.value) + "".join(path.read_text() for path in tmp_path.rglob("*.json"))
    for given in ([f"author.url=http://x/v1?key={key}"], ["author.url=http://x", f"author.api_key_env={key}"]):
        with pytest.raises(UserError, match="variable") as mistake:
            load_recipe("smoke", given)
        assert key not in str(mistake.value)


@pytest.mark.parametrize("path", ["../x", "/etc/x", "a/../../x", "~/x", "", ".", "a\0b", "..\\x", "a" * 300])
def test_a_path_outside_the_folder_is_refused(path):
    with pytest.raises(ValidationError):
        Edit(path=path, content="")


def test_edits_follow_no_link(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "file").write_text("kept")
    (task := tmp_path / "task").mkdir()
    (task / "folder").symlink_to(outside)
    (task / "link").symlink_to(outside / "file")
    apply_edits([Edit(path="folder/file", content="new"), Edit(path="link", content="new")], task)
    assert [path.read_text() for path in (outside / "file", task / "folder/file", task / "link")] == [
        "kept",
        "new",
        "new",
    ]
