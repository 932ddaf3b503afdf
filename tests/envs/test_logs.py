"""The logs here are model-written, in the shapes that each agent's own have."""

import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scripted import typing
from termrise.configs.sandbox import SandboxConfig
from termrise.envs.logs import sessions
from termrise.envs.logs.content import Unusable
from termrise.envs.logs.detect import read_log
from termrise.envs.logs.sessions import read_sessions
from termrise.envs.synthesis.reconstruct.replay.replay import replay

ASK, TEXT, SED = "Set the port to 81.", "host = a\nport = 80\n", "sed -i s/80/81/ app.ini"
OLD, NEW, PATH = "port = 80", "port = 81", "/srv/site/app.ini"
NUMBERED = f"Here's the result of running `cat -n` on {PATH}:\n     1\thost = a\n     2\tport = 80\n     3\t\n"
VIEW, EDIT = {"command": "view", "path": PATH}, {"command": "str_replace", "path": PATH, "old_str": OLD, "new_str": NEW}
WINDOW = f"[File: {PATH} (2 lines total)]\r\n1:host = a\r\n2:port = 80"
STATE = "\n(Open file: n/a)\n(Current directory: /srv/site)\nbash-$"
PATCH = f"*** Begin Patch\n*** Update File: app.ini\n@@\n host = a\n-{OLD}\n+{NEW}\n*** End Patch"
SCREEN = f"New Terminal Output:\nroot@box:/srv/site# cat app.ini\n{TEXT}root@box:/srv/site# {SED}\nroot@box:/srv/site#"
FRAMED = f"Rules.\n\nTask Description:\n{ASK}\n\nCurrent terminal state:\nroot@box:/srv/site#\n"


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def claude(*contents, session="s"):
    roles = ["user", "assistant"] * len(contents)
    lines = [{"type": role, "message": said(role, content)} for role, content in zip(roles, contents, strict=False)]
    ids = [None, *(f"{session}{number}" for number in range(len(lines)))]
    return [
        line | {"uuid": ids[at + 1], "parentUuid": ids[at], "sessionId": session, "cwd": "/srv/site"}
        for at, line in enumerate(lines)
    ]


def codex(*items):
    events = [("session_meta", {"cwd": "/srv/site"}), ("response_item", said("user", [{"text": "Injected."}]))]
    events += [("event_msg", {"type": "user_message", "message": ASK}), *(("response_item", item) for item in items)]
    return [{"timestamp": "t", "type": kind, "payload": payload} for kind, payload in events]


def called(id, name, arguments):
    return {"id": id, "function": {"name": name, "arguments": json.dumps(arguments)}}


def atif(opening, *steps):
    return {
        "schema_version": "ATIF-v1.7",
        "agent": {"name": "x"},
        "steps": [{"source": "user", "message": opening}, *steps],
    }


def agent(message, calls, output, **result):
    made = [
        {"tool_call_id": str(at), "function_name": name, "arguments": given} for at, (name, given) in enumerate(calls)
    ]
    return {
        "source": "agent",
        "message": message,
        "tool_calls": made,
        "observation": {"results": [{"content": output, **result}]},
    }


CLAUDE = claude(
    ASK,
    [{"type": "tool_use", "id": "r", "name": "Read", "input": {"file_path": PATH}}],
    [
        {
            "type": "tool_result",
            "tool_use_id": "r",
            "content": "  1→host = a\n  2→port = 80\n  3→\n<system-reminder>\n4→x\n</system-reminder>",
        }
    ],
    [
        {
            "type": "tool_use",
            "id": "e",
            "name": "Edit",
            "input": {"file_path": PATH, "old_string": OLD, "new_string": NEW},
        }
    ],
    [{"type": "tool_result", "tool_use_id": "e", "content": "Updated."}],
)
CODEX = codex(
    {
        "type": "function_call",
        "call_id": "r",
        "name": "shell",
        "arguments": '{"command": ["bash", "-lc", "cat app.ini"]}',
    },
    {"type": "custom_tool_call", "call_id": "e", "name": "apply_patch", "input": PATCH},
    {"type": "custom_tool_call_output", "call_id": "e", "output": "Success."},
    {
        "type": "function_call_output",
        "call_id": "r",
        "output": json.dumps({"output": TEXT, "metadata": {"exit_code": 0}}),
    },
)
MINI = [
    said("user", f"Please solve this issue: {ASK}\n\nYou can execute bash commands and more."),
    said("assistant", "```mswea_bash_command\ncat app.ini\n```"),
    said("user", f"<returncode>0</returncode>\n<output>\n{TEXT}</output>"),
    said("assistant", f"```bash\n{SED}\n```"),
    said("user", "<returncode>0</returncode>\n<output>\n</output>"),
]
SDK = [
    {"kind": "MessageEvent", "source": "user", "llm_message": said("user", [{"type": "text", "text": ASK}])},
    {"kind": "ActionEvent", "id": "r", "tool_name": "file_editor", "action": VIEW},
    {"kind": "ObservationEvent", "action_id": "r", "observation": {"content": [{"type": "text", "text": NUMBERED}]}},
    {"kind": "ActionEvent", "id": "e", "tool_name": "terminal", "action": {"command": SED}},
    {
        "kind": "ObservationEvent",
        "action_id": "e",
        "observation": {"output": "", "metadata": {"exit_code": 0, "working_dir": "/srv/site"}},
    },
]
LOGS = {
    "Claude Code": CLAUDE,
    "Codex": CODEX,
    "Codex with headers": codex(
        {
            "type": "function_call",
            "call_id": "r",
            "name": "exec_command",
            "arguments": '{"cmd": "cat ../app.ini", "workdir": "/srv/site/a"}',
        },
        {
            "type": "function_call_output",
            "call_id": "r",
            "output": f"Wall time: 1\nProcess exited with code 0\nOutput:\n{TEXT}",
        },
        {
            "type": "function_call",
            "call_id": "e",
            "name": "shell",
            "arguments": json.dumps({"command": ["apply_patch", PATCH]}),
        },
        {"type": "function_call_output", "call_id": "e", "output": "Exit code: 0\nOutput:\nSuccess."},
    ),
    "mini-swe-agent": MINI,
    "mini-swe-agent with extras": {
        "trajectory_format": "mini-swe-agent-1.1",
        "messages": [
            said("user", ASK),
            said("assistant", "", extra={"actions": [{"command": "cat app.ini"}]}),
            said("user", "<output_head>host", extra={"raw_output": TEXT, "returncode": 0}),
            said("assistant", "", extra={"actions": [{"command": SED}]}),
            said("user", json.dumps({"returncode": 0, "output": ""})),
        ],
    },
    "SWE-agent": {
        "history": [
            said("user", "Fix marshmallow.", is_demo=True),
            said("user", f"Hi.\nISSUE:\n{ASK}\nINSTRUCTIONS:\n{STATE}"),
        ],
        "trajectory": [
            {"action": "open app.ini", "observation": WINDOW},
            {
                "action": "edit 1:1\nwrong\nend_of_edit",
                "observation": f"Your proposed edit has errors.\n{WINDOW.replace('host', 'wrong')}",
            },
            {"action": f"edit 2:2\n{NEW}\nend_of_edit", "observation": WINDOW.replace(OLD, NEW)},
        ],
    },
    "SWE-agent's history": {
        "history": [
            said("user", f"Hi.\nISSUE:\n{ASK}\nINSTRUCTIONS:\n{STATE}"),
            said(
                "assistant",
                "",
                action=shlex.join(["str_replace_editor", "str_replace", PATH, "--old_str", OLD, "--new_str", NEW]),
            ),
            said("tool", f"The file has been edited.{STATE}"),
            said("assistant", "", action="cat app.ini"),
            said("tool", f"host = a\r\n{NEW}{STATE}"),
        ]
    },
    "OpenHands": [
        {"id": 0, "source": "user", "action": "message", "args": {"content": ASK}},
        {"id": 1, "source": "agent", "action": "read", "args": {"path": PATH, "start": 0, "end": -1}},
        {"id": 2, "cause": 1, "observation": "read", "content": NUMBERED, "extras": {}},
        {
            "id": 3,
            "source": "agent",
            "action": "edit",
            "args": {"translated_ipython_code": f"print(file_editor(**{EDIT}))"},
        },
        {
            "id": 4,
            "cause": 3,
            "observation": "edit",
            "content": "Done.",
            "extras": {"prev_exist": False, "old_content": OLD},
        },
    ],
    "old OpenHands": {
        "history": [
            {"action": "message", "content": ASK},
            {
                "action": "run_ipython",
                "code": f"edit_file_by_replace({PATH!r}, to_replace={OLD!r}, new_content={NEW!r})",
            },
            {
                "observation": "run_ipython",
                "content": f"[File: {PATH} (2 lines total after edit)]\n1|host = a\n2|{NEW}\n",
            },
        ]
    },
    "OpenHands SDK": SDK,
    "OpenAI chat": {
        "messages": [
            said("user", [{"type": "text", "text": ASK}, {"type": "image_url", "image_url": {}}]),
            said(
                "assistant",
                None,
                tool_calls=[
                    called("r", "execute_bash", {"command": f"cat {PATH}"}),
                    called("e", "str_replace_editor", EDIT),
                ],
            ),
            said("tool", "OBSERVATION:\nEdited.", tool_call_id="e"),
            said(
                "tool",
                f"OBSERVATION:\n{TEXT}[Command finished with exit code 0]\n[Current working directory: /srv/site]",
                tool_call_id="r",
            ),
        ]
    },
    "OpenAI Responses": {
        "responses_create_params": {"input": [said("user", f"<pr_description>{ASK}</pr_description> Rules.")]},
        "response": {"output": [event["payload"] for event in CODEX[3:]]},
    },
    "functions in text": [
        said("user", ASK),
        said(
            "assistant",
            f"<function=file_editor>\n<parameter=command>view</parameter><parameter=path>{PATH}</parameter>",
        ),
        said("user", NUMBERED),
        said("assistant", f"<execute_bash>sed -i s/80/81/ {PATH}</execute_bash>"),
    ],
    "Terminus-2": atif(
        FRAMED, agent("", [("bash_command", {"keystrokes": f"{c}\n"}) for c in ("cat app.ini", SED)], SCREEN)
    ),
    "Terminus-2's raw replies": atif(
        FRAMED, agent(typing("cat ", "app.ini\n", "C-c", f"{SED}\n", xml=True), [], SCREEN)
    ),
    "Terminus-2 as a chat": {
        "conversations": [
            said("user", FRAMED),
            said("assistant", typing(f"cat app.ini\n{SED}\n")),
            said("user", SCREEN),
        ]
    },
    "ATIF with a subagent": atif(
        ASK, agent("", [("delegate", {})], "", subagent_trajectory_ref=[{"trajectory_id": "c"}])
    )
    | {
        "subagent_trajectories": [
            atif(
                "Look.",
                agent("", [("shell", {"command": "cat app.ini"})], TEXT),
                agent("", [("shell", {"command": SED})], ""),
            )
            | {"trajectory_id": "c"}
        ]
    },
}


def as_lines(values, ending="\n"):
    return "".join(json.dumps(value) + ending for value in values)


def outcomes(*paths):
    found = {}
    for session in read_sessions(list(map(str, paths)), SandboxConfig()):
        try:
            found[session.name] = session.trajectory().instruction
        except Unusable as error:
            found[session.name] = f"skipped: {error}"
    return found


@pytest.mark.parametrize("format", LOGS)
def test_every_format_gives_the_request_the_file_as_it_was_and_the_edit(format):
    workspace = replay(read_log(LOGS[format]))
    assert workspace.request == ASK
    assert [(file.path, file.state, file.text) for file in workspace.shown] == [("app.ini", "whole", TEXT)]
    assert ["81" in step.command for step in workspace.steps if step.acts and not step.command.startswith("cd ")] == [
        True
    ]


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n\r\n")])
def test_logs_are_found_however_they_are_saved(tmp_path, encoding, ending):
    files = {
        "session.jsonl": as_lines([*CLAUDE, {"type": "newer-kind"}], ending),
        "joined.jsonl": as_lines([*CLAUDE, *claude(ASK, "Done.", session="t")], ending),
        "rollouts.json": as_lines(CODEX * 2, ending),
        "many.jsonl": as_lines([MINI, LOGS["SWE-agent"], LOGS["OpenHands"]], ending),
        "array.jsonl": json.dumps([LOGS["Terminus-2"], LOGS["OpenAI chat"]], indent=1).replace("\n", ending),
        "one.traj": json.dumps(LOGS["SWE-agent"]),
        **{f"talk/events/{8 + number}.json": json.dumps(event) for number, event in enumerate(SDK)},
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode(encoding))
    names = "array-1 array-2 joined-1 joined-2 many-1 many-2 many-3 one rollouts-1 rollouts-2 session talk"
    assert outcomes(tmp_path) == dict.fromkeys(names.split(), ASK)


def test_a_bad_log_is_named_and_the_rest_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_LOG_CHARACTERS", 20_000)
    files = {
        "cut": (as_lines(CLAUDE)[:-9], "line 5 is not valid JSON"),
        "headless": (as_lines(CLAUDE)[9:], "line 1 is not valid JSON"),
        "mixed": (as_lines(CLAUDE + CODEX), "mixes the events of claude-code and codex"),
        "unknown": ('{"a": 1}', "no known format"),
        "deep": ("[" * 9000, "nested too deeply"),
        "long": (as_lines(CLAUDE * 20), "over the limit"),
        "shape": ('{"messages": [{"role": "user"}, {"role": "assistant", "tool_calls": 3}]}', "messages.1.tool_calls"),
        "silent": (as_lines(CLAUDE[:1]), "never replies"),
        "empty": ("", "empty"),
    }
    for name, (text, _) in files.items():
        (tmp_path / f"{name}.jsonl").write_text(text)
    (tmp_path / "some.jsonl").write_text(
        f"{{oops\n{json.dumps(MINI)}\n{json.dumps(['x' * 30_000])}\n{json.dumps(MINI)}"
    )
    found = outcomes(tmp_path)
    assert {name: reason in found[name] for name, (_, reason) in files.items()} == dict.fromkeys(files, True), found
    assert [found[f"some-{number}"] == ASK for number in (1, 2, 3, 4)] == [False, True, False, True]


@pytest.mark.parametrize(
    ("facts", "outcome"),
    [
        ({}, "error"),
        ({"reward": 1.0}, "pass"),
        ({"resolved": False}, "fail"),
        ({"info": {"exit_status": "LimitsExceeded"}}, "fail"),
    ],
)
def test_a_recorded_outcome_is_the_verdict(facts, outcome):
    assert read_log({"messages": MINI} | facts).verdict.outcome == outcome


@pytest.mark.parametrize(
    "answer",
    [
        "Please always provide EXACTLY ONE action in triple backticks.",
        "<returncode>0</returncode><output_head>\na\nb</output_head><output_tail>c</output_tail>",
        '{"returncode": 0, "output_head": "a\\nb", "output_tail": "c"}',
        "Wall time: 9\nProcess running with session ID 1\nOutput:\na\n",
    ],
)
def test_what_is_not_a_commands_whole_output_gives_no_whole_file(answer):
    assert "whole" not in [file.state for file in replay(read_log([*MINI[:2], said("user", answer)])).files]


def test_a_screen_gives_back_wrapped_lines_and_a_missing_final_newline():
    text = "x" * 159 + " " + "y" * 170 + "\nend"
    rows = f"me@box:/app$ cat a\n{'x' * 159}\n{'y' * 160}\n{'y' * 10}\nendme@box:/app$ cat b\nstill"
    keys = [("bash_command", {"keystrokes": f"cat {name}\n"}) for name in "ab"]
    first, second = read_log(atif("Go.", agent("", keys, rows))).turns[0].calls
    assert (first.output, first.unfinished, second.unfinished) == (text, False, True)


@given(st.sampled_from(list(LOGS.values())), st.data())
def test_a_log_with_any_value_changed_is_read_or_refused(log, data):
    def changed(value):
        if not isinstance(value, list | dict) or not value or not data.draw(st.integers(0, 9)):
            return data.draw(st.sampled_from([None, 3, -1, True, "", "\ud800", "/../\0", [], {}, [[]], ["x"], [{}]]))
        key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        copy = value.copy()
        copy[key] = changed(value[key])
        return copy

    try:
        workspace = replay(read_log(changed(log)))
    except Unusable:
        return
    assert all(".." not in file.path.split("/") for file in workspace.files)
