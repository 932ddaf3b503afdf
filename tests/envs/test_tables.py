import asyncio
import json

import pytest

from engine import BASE, harbor_trials
from termrise.configs.errors import UserError
from termrise.configs.sandbox import SandboxConfig
from termrise.envs.env import TaskEnv
from termrise.envs.gate.gate import play
from termrise.envs.synthesis.tables.commands import depends_on
from termrise.envs.synthesis.tables.importer import Importer
from termrise.envs.synthesis.tables.rows import TableRow, read_rows
from termrise.envs.tasks.read import read_task
from termrise.envs.trajectory import Keys

HOST = SandboxConfig(kind="bubblewrap")
FILES = {
    "notes.txt": "one\ntwo\nthree words here\nfour\n",
    "logs/a.log": "error: disk\nok\n",
    "logs/old b.log": "ok\n",
    "logs/keep.txt": "keep\n",
}
ROWS = {
    "count": ("Count the words in notes.txt.", "wc -w notes.txt"),
    "list": ("List the .log files of the workspace.", "find logs -name '*.log'"),
    "tail": ("Print the last two lines of notes.txt.", "tail -n 2 notes.txt"),
    "remove": ("Remove the .log files in logs.", "rm -v logs/*.log"),
    "pack": ("Pack the folder logs as /tmp/logs.tar.gz.", "tar -czf /tmp/logs.tar.gz logs"),
    "save": ("Write the number of lines of notes.txt to n.txt.", "wc -l notes.txt > n.txt"),
    "tally": ("Count the lines of each .txt file.", "wc -l notes.txt logs/*.txt"),
    "users": ("List the users.", "cut -d: -f1 /etc/passwd"),
    "clock": ("Print the nanoseconds.", "bash -c 'echo $EPOCHREALTIME'"),
    "age": ("When was notes.txt changed?", "stat -c %y notes.txt"),
    "broken": ("Count the lines of gone.txt.", "cat gone.txt | wc -l"),
    "silent": ("List the links.", "find . -type l"),
    "unnamed": ("Save the sorted notes in a new file.", "sort notes.txt > sorted.txt"),
    "again": ("Count the words in notes.txt.", "wc -w notes.txt"),
}


def environment(folder, base="debian:12"):
    for name, text in FILES.items():
        (folder / "files" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "files" / name).write_text(text)
    (folder / "Dockerfile").write_text(f"FROM {base}\nWORKDIR /app\nCOPY files /app\n")
    return folder


def import_rows(folder, keys):
    rows = [TableRow(number, *ROWS[key]) for number, key in enumerate(keys, 1)]
    results = Importer(environment(folder / "env"), folder / "out", HOST).run(rows, lambda: None)
    return dict(zip(keys, results, strict=True))


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("import")
    return folder / "out", import_rows(folder, list(ROWS))


@pytest.fixture
def task(imported):
    return lambda key: read_task(imported[0] / imported[1][key].name)


def test_unfit_rows_are_named_and_the_rest_are_written(imported):
    out, results = imported
    assert {key: result.reason for key, result in results.items() if not result.name} == {
        "clock": "its output varies between runs, days or kinds of sandbox",
        "age": "its output varies between runs, days or kinds of sandbox",
        "broken": "the reference fails: cat: gone.txt: No such file or directory",
        "silent": "it cannot be checked: the reference prints nothing and changes no file",
        "unnamed": "it cannot be checked: the instruction does not name /app/sorted.txt",
        "users": "its result varies with the machine: without an image, /etc is the host's; use --image",
        "again": "it repeats row 1",
    }
    assert {path.name for path in out.iterdir()} == {result.name for result in results.values()} - {""}


@pytest.mark.parametrize(
    ("key", "script", "right"),
    [
        ("count", "wc -w < notes.txt", True),
        ("count", 'ls -R; cat notes.txt\necho "Words: $(wc -w < notes.txt)"\nexit 0', True),
        ("count", "wc notes.txt", False),
        ("count", "seq 6", False),
        ("count", "echo 6; echo 7", False),
        ("count", "wc -w notes.txt; rm notes.txt", False),
        ("list", "ls -lr /app/logs/*.log", True),
        ("list", "cd logs; for f in *.log; do echo $f; done", True),
        ("list", "find .", False),
        ("list", "echo logs/*", False),
        ("list", "echo other/a.log; echo 'other/old b.log'", False),
        ("tail", "cat notes.txt; sed -n 3p notes.txt; sed -n 4p notes.txt", True),
        ("tail", "cat notes.txt", False),
        ("tail", "tac notes.txt | head -2", False),
        ("remove", "ls logs > /tmp/seen; find . -name '*.log' -delete", True),
        ("remove", "rm logs/*", False),
        ("remove", "rm logs/a.log", False),
        ("pack", "cd logs; tar -c $(ls -r *.txt) *.log | gzip -9 > /tmp/logs.tar.gz", True),
        ("pack", "tar -czf /tmp/logs.tar.gz .", False),
        ("pack", "tar -cf /tmp/logs.tar.gz logs", False),
        ("save", "printf 4 > n.txt", True),
        ("save", "wc notes.txt > n.txt", False),
        ("tally", "grep -c '' logs/keep.txt notes.txt", True),
        ("tally", "cat notes.txt logs/*.txt | wc -l", False),
        ("save", "wc -l < notes.txt", False),
    ],
)
def test_right_answers_pass_and_wrong_ones_fail(task, key, script, right):
    verdict, _ = asyncio.run(play(task(key), HOST, script=script))
    assert verdict.outcome == ("pass" if right else "fail")


def test_doing_nothing_earns_no_check_and_harm_costs_one(task):
    verdicts = [asyncio.run(play(task("remove"), HOST, script=script))[0] for script in ("", "rm logs/*")]
    assert [(verdict.passed, verdict.total) for verdict in verdicts] == [(0, 2), (1, 2)]


def episode(task, config, *turns):
    async def run():
        env = TaskEnv(task, config)
        try:
            await env.reset()
            return [await env.step([turn]) for turn in turns], await env.verify()
        finally:
            await env.close()

    return asyncio.run(run())


def test_the_tests_get_the_whole_output_while_the_agent_sees_what_it_always_does(task, make_task):
    config = SandboxConfig(kind="bubblewrap", max_output_bytes=10, command_timeout_s=0.5)
    turns = "cd /; x=7; false", "echo $x $PWD; (exit 3)", "while :; do :; done", "printf 'three words here\\nfour\\n'"
    seen, verdict = episode(task("tail"), config, *turns)
    assert verdict.success
    assert seen == episode(make_task(), config, *turns)[0]


@pytest.mark.parametrize(
    ("key", "command", "right"), [("list", "ls --color logs/*.log", True), ("tail", "cat notes.txt", False)]
)
def test_an_answer_is_read_from_the_terminal(task, key, command, right):
    assert episode(task(key), HOST, Keys("ls\n", 0.1), Keys(f"{command}\n", 1))[1].success == right


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("echo $(date) | tee -a log", "the date"),
        ("find . -mtime -7 -delete", "the date"),
        ("cat /proc/cpuinfo", "the machine"),
        ("x=1; uname -r", "the machine"),
        ("du -sh logs", "the file system's blocks"),
        ("find . -type f | head -1", "the order in which files are found"),
        ("curl example.com", "the network"),
        ("find . -type f | sort | head -1", ""),
        ("grep 'a | date' notes.txt | awk '{print $0}'", ""),
        ("cal 12 2120", ""),
        ("du -sb notes.txt", ""),
    ],
)
def test_a_command_that_reads_its_surroundings_is_known_by_its_text(command, cause):
    assert depends_on(command).partition(" (")[0] == cause


CLEAN = [TableRow(1, "Say a, b", 'echo "a, b"'), TableRow(2, "Zähle", "ls\nwc -l")]
OBJECTS = [{"Task": row.instruction, "cmd": row.solution} for row in CLEAN]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", 'task,cmd\n"Say a, b","echo ""a, b"""\nZähle,"ls\nwc -l"'.encode()),
        (
            "T.CSV",
            '\ufeffMine;;\r\n\r\n Task ;CMD;\r\nSay a, b;"echo ""a, b""";\r\n;;\r\nZähle;"ls\r\nwc -l";\r\n'.encode(),
        ),
        ("t.txt", 'cmd\ttask\necho "a, b"\tSay\xa0a, b\n"ls\nwc\xa0-l"\tZähle\n'.encode("utf-16")),
        ("t.csv", 'task;cmd\r\nSay a, b;"echo ""a, b"""\r\nZähle;"ls\nwc -l"'.encode()),
        ("t.json", json.dumps({"data": OBJECTS}).encode()),
        ("t.jsonl", "\n\n".join(map(json.dumps, OBJECTS)).encode()),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_rows(tmp_path / name, "task", "cmd") == CLEAN


def test_a_row_that_is_not_utf_8_is_named(tmp_path):
    (tmp_path / "t.csv").write_text("task,cmd\nZähle,ls\nList,ls\n", "cp1252")
    assert read_rows(tmp_path / "t.csv", "task", "cmd") == [
        TableRow(1, problem='its "task" is not UTF-8; save the table as UTF-8'),
        TableRow(2, "List", "ls"),
    ]


def test_a_parquet_table_is_read(tmp_path):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(OBJECTS), tmp_path / "t.parquet")
    assert read_rows(tmp_path / "t.parquet", "task", "cmd") == CLEAN


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", 'task,cmd\na,"open\nb,cut -d, -f1\nc,\nd,ls\n'),
        ("t.jsonl", '{"task": "a", \n[1]\n{"task": "c", "cmd": ["ls"]}\n{"task": "d", "cmd": "ls"}'),
        ("t.jsonl", '{"task": "ф", "cmd": "ls"}\nф\n{"task": "c"}\n{"task": "d", "cmd": "ls"}'),
        ("t.csv", "task,cmd\nдждж,ls\nb\n,ls\nd,ls"),
    ],
)
def test_a_bad_row_takes_no_other_with_it(tmp_path, name, text):
    (tmp_path / name).write_text(text, "cp1251")
    *bad, good = read_rows(tmp_path / name, "task", "cmd")
    assert (len([row for row in bad if row.problem]), good) == (3, TableRow(4, "d", "ls"))


def test_a_missing_column_is_named_with_those_that_there_are(tmp_path):
    (tmp_path / "t.csv").write_text("query;gold\na;ls\n")
    with pytest.raises(UserError, match='no column "task"; set --instruction to one of query, gold'):
        read_rows(tmp_path / "t.csv", "task", "cmd")


def test_the_command_imports_a_table_and_keeps_what_is_there(cli, tmp_path):
    (tmp_path / "t.csv").write_text("task,cmd\nSay hello,echo hello\nTell the time,date\n")
    arguments = ["tasks", "import", tmp_path / "t.csv", "--environment", environment(tmp_path / "env"), "--json"]
    arguments += ["--out", tmp_path / "out", "--instruction", "task", "--solution", "cmd"]
    for reason in ("", "it was there already"):
        result = cli(*arguments)
        rows = [(row["row"], row["ok"], row["reason"]) for row in map(json.loads, result.stdout.splitlines())]
        assert (result.returncode, rows) == (
            0,
            [(1, True, reason), (2, False, "its result varies with the date (date)")],
        )


@pytest.mark.integration
@pytest.mark.slow
@pytest.mark.parametrize(("agent", "reward"), [("oracle", 1), ("nop", 0)])
def test_real_harbor_runs_imported_tasks(engine, tmp_path, agent, reward):
    import_rows(tmp_path, ["list", "remove"])
    for dockerfile in tmp_path.glob("out/*/environment/Dockerfile"):
        dockerfile.write_text(dockerfile.read_text().replace("debian:12", BASE))
    assert [trial.reward for trial in harbor_trials(tmp_path / "out", agent, engine)] == [reward] * 2
