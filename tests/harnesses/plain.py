"""A small harness that needs only Python. A test adds the lines that it is to run."""

import http.client
import json
import os
import re
import socket  # noqa: F401
import subprocess
import sys  # noqa: F401
import time  # noqa: F401
from concurrent.futures import ThreadPoolExecutor  # noqa: F401

TASK = os.environ["TERMRISE_INSTRUCTION"]


def post(path, body, key=os.environ["OPENAI_API_KEY"], chunked=False):
    connection = http.client.HTTPConnection(os.environ["OPENAI_BASE_URL"].split("/")[2])
    data = json.dumps(body, ensure_ascii=False).encode()
    data = iter([data[at : at + 3] for at in range(0, len(data), 3)]) if chunked else data
    connection.request("POST", "/v1" + path, data, {"Authorization": "Bearer " + key})
    response = connection.getresponse()
    return response.status, json.load(response)


def user(text):
    return {"role": "user", "content": text}


def ask(messages):
    _, answer = post("/chat/completions", {"model": "x", "messages": messages, "temperature": 0, "max_tokens": 1})
    return {"role": "assistant", "content": answer["choices"][0]["message"]["content"].strip()}


def run(command):
    result = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return json.dumps({"returncode": result.returncode, "output": result.stdout})


def agent(system="Work."):
    messages = [{"role": "system", "content": system}, user(TASK)]
    while block := re.search(r"```bash\n(.*)\n```", (reply := ask(messages))["content"], re.DOTALL):
        messages += [reply, user(run(block[1]))]
