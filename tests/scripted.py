"""Scripted model replies, for behaviour that no small model gives on demand, and small builders of test data."""

import asyncio
import copy
import json
import os
import threading
from contextlib import contextmanager, nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.resources import files
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

from termrise.envs.terminal.replies import write_json, write_xml
from termrise.envs.trajectory import Keys, Trajectory, Turn, Verdict
from termrise.envs.wrappers import Rules
from termrise.training.rollout.episode import Episode, Segment, Span
from termrise.training.rollout.messages import Reply
from termrise.training.rollout.protocols.seam import Action, ReplyProtocol

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VLLM_PYTHON = str(Path(__file__).parents[1] / "build/vllm/bin/python")


def fence(command):
    return f"```bash\n{command}\n```<|im_end|>"


def typing(*keystrokes, done=False, xml=False, wait_s=0.3):
    """A Terminus-2 reply."""
    return (write_xml if xml else write_json)("I look.", "I type.", [Keys(text, wait_s) for text in keystrokes], done)


@st.composite
def damaged(draw, whole):
    pieces = [
        *'{}[]",:\\<>/\n\0',
        "null",
        "1e999",
        "NaN",
        "-1",
        "true",
        "\\ud800",
        "<think>",
        "</think>",
        "</commands>",
    ]
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(whole)))
        whole = whole[:start] + draw(st.sampled_from(["", *pieces])) + whole[start + draw(st.integers(0, 12)) :]
    return whole


def with_template(tokenizer, name):
    """The tokenizer with a published chat template, from TRL's collection."""
    changed = copy.copy(tokenizer)
    changed.chat_template = (files("trl") / f"chat_templates/{name}.jinja").read_text()
    return changed


class ScriptedSampler:
    """`replies` is a list, or a function of the context's text. A reply is text, or token ids."""

    version = 0

    def __init__(self, tokenizer, replies, delay_s=0.0):
        self.tokenizer, self.delay_s, self.requests, self.sampled = tokenizer, delay_s, [], []
        self.reply_to = replies if callable(replies) else lambda _, queue=iter(replies): next(queue)  # noqa: B008

    async def sample(self, request):
        await asyncio.sleep(self.delay_s)
        reply = self.reply_to(self.tokenizer.decode(request.ids))
        ids = (self.tokenizer.encode(reply) if isinstance(reply, str) else reply)[: request.max_tokens]
        self.requests.append(request)
        self.sampled.append(ids)
        return reply_span(ids)

    def load(self, weights, version):
        self.version = version

    def as_saved(self, actor):
        return nullcontext()

    def asleep(self):
        return nullcontext()

    def seat(self):
        return nullcontext()


@contextmanager
def chat_server(respond, whole=False, models=("scripted",)):
    """An OpenAI-compatible server on loopback.

    `respond` gets the first message's text, or the `whole` request. It gives a reply's text, a message, an HTTP status,
    or a status with its text or its whole body.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send(200, {"data": [{"id": name} for name in models]})

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            answer = respond(request if whole else request["messages"][0]["content"])
            if isinstance(answer, int | tuple):
                status, text = answer if isinstance(answer, tuple) else (answer, "no")
                return self.send(status, {"error": {"message": text}} if isinstance(text, str) else text)
            message = {"role": "assistant"} | (answer if isinstance(answer, dict) else {"content": answer})
            usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
            choice = {"index": 0, "message": message, "finish_reason": message.pop("finish_reason", "stop")}
            self.send(200, {"id": "x", "model": request["model"], "choices": [choice], "usage": usage})

        def send(self, status, body):
            self.send_response(status)
            self.send_header("Retry-After", "0")
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def reply_span(ids, logprobs=None):
    logprobs = np.zeros(len(ids)) if logprobs is None else logprobs
    return Span("reply", np.array(ids, np.int32), np.array(logprobs, np.float32), np.zeros(len(ids), np.int32))


def trajectory(instruction, *steps):
    """Each step is a command, or (command, output), or (command, output, failed)."""
    steps = [(step,) if isinstance(step, str) else step for step in steps]
    turns = tuple(Turn(f"```bash\n{command}\n```", (command,), *rest) for command, *rest in steps)
    return Trajectory("task", "family", instruction, "plain", turns, "claimed", Verdict("pass"))


def episode(*parts):
    """Token lists that alternate between context and reply."""
    spans = [reply_span(ids) if i % 2 else Span("observation", np.array(ids, np.int32)) for i, ids in enumerate(parts)]
    return Episode(trajectory("Do it."), (Segment(tuple(spans)),))


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def effort(verdict, family):
    """A user's own reward. It pays for failure too, so that a random model gets a gradient."""
    return 1.0 + verdict.success


def exhausts_rank_1(verdict, family):
    """A reward that asks one rank for more memory than any machine has."""
    if os.environ.get("RANK") == "1" and not verdict.total:  # the trial before the run has checks
        import torch

        torch.empty(2**60, dtype=torch.uint8)
    return 1.0


class Raises(Rules):
    def filter_action(self, command):
        raise KeyError("oops")


class Spins(Rules):
    def filter_observation(self, text):
        while True:
            pass


class Stalls(Rules):
    def __init__(self):
        while True:
            pass


class Mumbles(Rules):
    def filter_action(self, command):
        return 3


class Shouts(Rules):
    """A user's own wrapper, with an option and a look at the sandbox."""

    mark: str = "!"

    def filter_observation(self, text):
        return f"{text.upper()}{self.mark} {self.look('ls').strip()}"


class AlwaysRight(ReplyProtocol):
    """A protocol under which any reply runs one command, so that a random model solves a task."""

    system = "Say anything."

    def parse(self, reply):
        return Action(("echo done > out.txt",))

    def spell(self, turn):
        return Reply("anything")


class Obedient(AlwaysRight):
    """Right only after a reply with `go`, which a random model learns quickly, and loses as quickly."""

    def parse(self, reply):
        return Action(("echo done > out.txt" if "go" in reply.text.split() else "true",))

    def spell(self, turn):
        return Reply("go")


APPROVALS = {
    "Review": [{"reason": "It is.", "accept": True}],
    "Judge": [{"answer": {"reason": "It is.", "accept": True, "wrong": [{"flaw": "It is idle.", "script": "true"}]}}],
}


def scripted_author(**queues):
    """A server for each of the author's roles, and the list of what it is asked. A role is its prompt's first word.

    A role answers from its queue, whose last reply is repeated. A reply may be a function of the prompt.
    """
    asked, queues = [], APPROVALS | queues

    def respond(request):
        asked.append(request["messages"][-1]["content"])
        queue = queues[(question := request["messages"][0]["content"]).split()[0]]
        reply = queue.pop(0) if len(queue) > 1 else queue[0]
        reply = reply(question) if callable(reply) else reply
        return reply if isinstance(reply, int | str) else json.dumps(reply)

    return chat_server(respond, whole=True), asked


def proposing(*steps, before=(("a file", "act"),)):
    before, steps = ([{"scenario": scenario, "skill": skill} for scenario, skill in own] for own in (before, steps))
    return {"answer": {"before": before, "steps": steps, "plan": "As the steps say."}}


def writing(files, **more):
    """A turn that writes whole files, and submits them."""
    edits = [{"path": path, "content": content} for path, content in files.items()]
    return {"edits": edits, "answer": {"summary": "It is written."}, **more}


def solving(*commands):
    return {"commands": list(commands), "answer": {"comment": "It is done."}}
