"""Logs of Gemini CLI, Copilot CLI and Aider, and viewers that number no lines. The logs are model-written."""

import json
from hashlib import sha256

import pytest

from termrise.configs.sandbox import SandboxConfig
from termrise.envs.logs.sessions import read_sessions
from termrise.envs.synthesis.reconstruct.replay.replay import replay
from termrise.envs.trajectory import Call, Trajectory, Turn, Verdict

PART = (
    "\nIMPORTANT: The file content has been truncated.\nStatus: Showing lines 2-3 of 9 total lines.\nAction: Read on."
)
PART += "\n\n--- FILE CONTENT (truncated) ---\nb\nc"


def rebuilt(path):
    (session,) = read_sessions([str(path)], SandboxConfig())
    return replay(session.trajectory())


def texts(workspace):
    return {file.path: (file.state, file.text) for file in workspace.shown}


def save(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize(
    ("more", "output", "expected"),
    [
        ({}, "red\nblue\n", ("whole", "red\nblue\n")),
        ({}, "1\tred\n2\tblue\n", ("whole", "red\nblue\n")),
        ({}, "1 | red\n2 | blue\n", ("whole", "red\nblue\n")),
        ({}, "1\n2\n3\n", ("whole", "1\n2\n3\n")),
        ({}, "id\tname\n1\tred\n", ("whole", "id\tname\n1\tred\n")),
        ({}, "12:30 lunch\n", ("whole", "12:30 lunch\n")),
        ({}, "# Steps\n1: mix\n2: bake\n", ("whole", "# Steps\n1: mix\n2: bake\n")),
        ({}, "year,n\n2020\t1\n2021\t2\n", ("whole", "year,n\n2020\t1\n2021\t2\n")),
        ({}, "<file>\n1: red\n</file>", ("whole", "red\n")),
        ({"offset": 2, "limit": 1}, "2: blue\n", ("partial", "\nblue\n")),
        ({}, "[Errno 2] No such file or directory: '/app/n.txt'", None),
        ({}, "Could not read file: Permission denied", None),
        ({"limit": 1}, "red\n", ("partial", "red\n")),
        ({"offset": 1, "limit": 2}, PART, ("partial", "\nb\nc\n")),
    ],
)
def test_a_file_is_read_with_or_without_line_numbers(more, output, expected):
    turns = (Turn("", calls=(Call("read_file", {"path": "/app/n.txt", **more}, output),)),)
    shown = texts(replay(Trajectory("", "", "Show it.", "", turns, "claimed", Verdict("pass"))))
    assert shown == ({"n.txt": expected} if expected else {})


@pytest.mark.parametrize("lines", [True, False])
def test_gemini_cli(lines, tmp_path):
    def call(name, output, status="success", shown="", **arguments):
        result = [{"functionResponse": {"name": name, "response": {"output": output}}}]
        return {"id": name, "name": name, "args": arguments, "status": status, "result": result, "resultDisplay": shown}

    shown = {"filePath": "/srv/shop/rate.py", "originalContent": "rate = 2\n"}
    calls = [
        call("list_directory", "Directory listing for /srv/shop:\n[DIR] docs\nlog.tsv\nrate.py", dir_path="."),
        call("read_file", "Error\t1\n2\tb\n", file_path="log.tsv"),
        call("replace", "Successfully modified", shown=shown, file_path="rate.py", old_string="2", new_string="3"),
        call("write_file", "", "cancelled", file_path="never.txt", content="x"),
        call("run_shell_command", "Output: hi\nProcess Group PGID: 7", command="cat docs/a.md"),
    ]
    header = {"sessionId": "s", "projectHash": "h"}
    messages = [{"id": "1", "type": "user", "content": [{"text": "Raise the rate."}]}]
    messages += [{"id": "2", "type": "gemini", "content": "", "toolCalls": own} for own in (calls[:1], calls)]
    records = [header, *messages, {"$set": {"lastUpdated": "now"}}] if lines else [header | {"messages": messages}]
    workspace = rebuilt(save(tmp_path / "session.jsonl", records))
    assert (workspace.format, workspace.root, workspace.request) == ("gemini-cli", "/srv/shop", "Raise the rate.")
    assert {path: text for path, (_, text) in texts(workspace).items()} == {
        "docs/a.md": "hi\n",
        "log.tsv": "Error\t1\n2\tb\n",
        "rate.py": "rate = 2\n",
    }
    assert [step.number for step in workspace.steps if step.acts] == [3]


@pytest.mark.parametrize("root", ["/app", "/srv/my shop"])
def test_gemini_cli_starts_each_call_in_the_project(root, tmp_path):
    def call(name, output, **arguments):
        result = [{"functionResponse": {"response": {"output": output}}}]
        return {"id": output, "name": name, "args": arguments, "result": result}

    ran = "<untrusted_context>\nOutput: {}\nProcess Group PGID: 7\n</untrusted_context>".format
    calls = [
        call("run_shell_command", ran("a"), command="cat a.txt", dir_path="docs"),
        call("run_shell_command", ran("b"), command="cat b.txt"),
        call("read_file", "c\n", file_path="src/c.txt" if root == "/app" else f"{root}/src/c.txt"),
    ]
    records = [
        {"sessionId": "s", "projectHash": sha256(root.encode()).hexdigest()},
        {"id": "0", "type": "user", "content": "<session_context>\nThis is the Gemini CLI.\n</session_context>"},
        {"id": "1", "type": "user", "content": "Look."},
        {"id": "2", "type": "gemini", "content": "", "toolCalls": calls},
    ]
    workspace = rebuilt(save(tmp_path / "session.jsonl", records))
    assert workspace.request == "Look."
    assert texts(workspace) == {
        "docs/a.txt": ("whole", "a\n"),
        "b.txt": ("whole", "b\n"),
        "src/c.txt": ("whole", "c\n"),
    }


@pytest.mark.parametrize("lines", [True, False])
def test_copilot_cli(lines, tmp_path):
    diff = "\ndiff --git a/f b/f\nindex 0..0 100644\n--- a/f\n+++ b/f\n@@ -1,3 +1,3 @@\n 1. one\n two\n \n"
    calls = [
        ("view", {"path": "/srv/shop/f"}, "1. 1. one\n2. two\n3. " if lines else diff),
        ("edit", {"path": "/srv/shop/f", "old_str": "two", "new_str": "2"}, "File updated."),
        ("bash", {"command": "cat /srv/shop/g"}, "green\n<exited with exit code 0>"),
        ("bash", {"command": "cat /srv/shop/h"}, "blue\n<shellId: 0 completed with exit code 0>"),
    ]
    events = [("session.start", {"context": {"cwd": "/srv/shop"}}), ("user.message", {"content": "Use digits."})]
    timeline = [{"type": "user", "text": "Use digits."}]
    for name, arguments, output in calls:
        events += [("tool.execution_start", {"toolCallId": name, "toolName": name, "arguments": arguments})]
        events += [("tool.execution_complete", {"toolCallId": name, "success": True, "result": {"content": output}})]
        done = {"callId": name, "name": name, "arguments": arguments, "result": {"type": "success", "log": output}}
        timeline += [{"type": "tool_call_completed", **done}]
    records = [{"type": kind, "data": data} for kind, data in events]
    workspace = rebuilt(save(tmp_path / "s.jsonl", records if lines else [{"sessionId": "s", "timeline": timeline}]))
    assert (workspace.format, workspace.root, workspace.request) == ("copilot-cli", "/srv/shop", "Use digits.")
    assert texts(workspace) == {"f": ("whole", "1. one\ntwo\n"), "g": ("whole", "green\n"), "h": ("whole", "blue\n")}


HISTORY = """
# aider chat started at 2025-01-01 12:00:00

> Aider v0.80.0$
> Added shop.py to the chat.$

#### /tokens$

#### Raise the rate,$
#### and add notes.$

shop.py
```python
<<<<<<< SEARCH
rate = 2
=======
rate = 3
>>>>>>> REPLACE
```

other.py
```python
<<<<<<< SEARCH
refused = 1
=======
refused = 2
>>>>>>> REPLACE
```

> Tokens: 1k sent.$
> Applied edit to shop.py$

#### Go on.$

notes.md
```
#### Rates$
> Three.
```

> Applied edit to notes.md$

#### Once more.$

```diff
--- tax.py
+++ tax.py
@@ ... @@
 def tax():
-    return 1
+    return 2
```

> Applied edit to tax.py$
""".replace("$", "  ")


@pytest.mark.parametrize(
    "saved", [HISTORY, "\ufeff" + HISTORY.lstrip().replace("\n", "\r\n")], ids=["plain", "windows"]
)
def test_aider(saved, tmp_path):
    (tmp_path / ".aider.chat.history.md").write_bytes(saved.encode())
    (tmp_path / "README.md").write_text("# No log\n")
    workspace = rebuilt(tmp_path)
    assert workspace.request == "Raise the rate,\nand add notes.\n\nGo on.\n\nOnce more."
    assert texts(workspace) == {
        "shop.py": ("partial", "rate = 2\n"),
        "tax.py": ("partial", "def tax():\n    return 1\n"),
    }
    assert ["#### Rates  \n> Three.\n" in step.command for step in workspace.steps] == [False, True, False]


def test_aider_edits_a_file_whose_name_has_a_space(tmp_path):
    block = "{0}\n```\n<<<<<<< SEARCH\nin {0}\n=======\nnew\n>>>>>>> REPLACE\n```\n\n".format
    history = f"# aider chat started at noon\n\n#### <blank>  \n\n#### Go.  \n\n{block('a.txt')}{block('my b.txt')}"
    (tmp_path / "chat.md").write_text(f"{history}> Applied edit to a.txt  \n> Applied edit to my b.txt  \n")
    workspace = rebuilt(tmp_path / "chat.md")
    assert workspace.request == "Go."
    assert texts(workspace) == {"a.txt": ("partial", "in a.txt\n"), "my b.txt": ("partial", "in my b.txt\n")}
