import base64
import gzip
import hashlib
import io
import json
import os
import subprocess
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pyarrow
import pyarrow.parquet
import pytest

from hub import files_of, serve_hub
from termrise.configs.errors import MachineError, UserError
from termrise.configs.sandbox import SandboxConfig
from termrise.envs.logs.rows import read_rows
from termrise.envs.tasks.read import read_tasks
from termrise.envs.tasks.sources import archives
from termrise.envs.tasks.sources.hub import Dataset, parse_dataset
from termrise.envs.tasks.sources.read import read_source, select

TASK = {
    "task.toml": b"",
    "instruction.md": b"Write done to out.txt.\n",
    "environment/Dockerfile": b"FROM debian:bookworm\nWORKDIR /app\n",
    "tests/test.sh": b"echo 1 > /logs/verifier/reward.txt\n",
}


def member(name, kind, target=""):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, target
    return info


def packed(files=TASK, *others, prefix="", mode="w:gz"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as tar:
        for info in others:
            tar.addfile(info)
        for name, data in files.items():
            info = tarfile.TarInfo(prefix + name)
            info.size, info.mode = len(data), 0o4755 if name.endswith(".sh") else 0o400
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def zipped(files=TASK):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def table(rows, columns=("path", "task_binary"), **options):
    values = pyarrow.table(dict(zip(columns, map(list, zip(*rows, strict=True)), strict=True)))
    pyarrow.parquet.write_table(values, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def tasks_table(*names):
    return table([(name, packed()) for name in names])


@pytest.fixture
def read(tmp_path):
    return lambda source, split="": read_source(str(source), tmp_path / "store", split=split)


@pytest.fixture
def names(read):
    def of(source, split=""):
        tasks, broken = read(source, split)
        assert broken == []
        return [task.name for task in tasks]

    return of


@pytest.fixture
def hub(monkeypatch):
    with serve_hub() as served:
        monkeypatch.setenv("HF_ENDPOINT", served.url)
        yield served


@pytest.mark.parametrize(
    ("columns", "archive"),
    [
        (("path", "task_binary"), packed()),
        (("path", "task_binary"), packed(mode="w")),
        (("Path", "Task_Binary"), packed(mode="w:xz", prefix="any-name/")),
        (("task_id", "archive"), packed(TASK, member(".", tarfile.DIRTYPE), prefix="./")),
        (("task_id", "archive"), zipped({f"a/{name}": data for name, data in TASK.items()} | {"__MACOSX/x": b""})),
    ],
    ids=["gzip", "plain", "wrapped", "dotted", "zip"],
)
def test_a_parquet_file_of_archives_gives_its_tasks(columns, archive, read, tmp_path):
    (file := tmp_path / "chores-00000-of-00002.parquet").write_bytes(table([("a", archive), ("x/b", archive)], columns))
    tasks, broken = read(file)
    assert ([(task.name, task.family) for task in tasks], broken) == ([("a", "chores"), ("b", "x")], [])
    assert files_of(tasks[0].path) == TASK
    assert (tasks[0].path / "tests/test.sh").stat().st_mode & 0o7777 == (0o644 if archive[:2] == b"PK" else 0o755)


def test_a_parquet_file_is_unpacked_once_and_again_when_it_changes(read, tmp_path):
    (file := tmp_path / "tasks.parquet").write_bytes(table([("a", packed(mode="w"))], compression="none"))
    before, unpacked = file.stat(), read(file)[0][0].path.stat()
    assert read(file)[0][0].path.stat().st_ctime_ns == unpacked.st_ctime_ns
    file.write_bytes(file.read_bytes().replace(b"Write done", b"Write DONE"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read(file)[0][0].instruction == "Write DONE to out.txt."


BAD_ROWS = {
    "up": (packed(TASK | {"../../../../../escaped": b"x"}), 'member "../../../../../escaped" leaves its folder'),
    "absolute": (packed(TASK | {"/escaped": b"x"}), 'member "/escaped" leaves its folder'),
    "zip-up": (zipped(TASK | {"../escaped": b"x"}), 'member "../escaped" leaves its folder'),
    "link": (packed(TASK, member("l", tarfile.SYMTYPE, "/etc")), '"l" links outside'),
    "link-up": (packed(TASK, member("tests/l", tarfile.SYMTYPE, "../..")), '"tests/l" links outside'),
    "link-chain": (
        packed(TASK, member("a", tarfile.SYMTYPE, "."), member("b", tarfile.SYMTYPE, "a/..")),
        '"b" links outside',
    ),
    "link-loop": (packed(TASK, member("l", tarfile.SYMTYPE, "l")), "loop"),
    "through-link": (packed(TASK | {"l/escaped": b"x"}, member("l", tarfile.SYMTYPE, "..")), 'cannot hold "l"'),
    "hard-link": (packed(TASK, member("l", tarfile.LNKTYPE, "/etc/hostname")), '"l" links outside'),
    "pipe": (packed(TASK, member("p", tarfile.FIFOTYPE)), '"p" is a pipe'),
    "large": (packed(TASK | {"big": bytes(3 << 20)}), 'limit of 2 MB, unpacked, at "big"'),
    "zip-large": (zipped(TASK | {"big": bytes(3 << 20)}), 'limit of 2 MB, unpacked, at "big"'),
    "header": (packed(TASK | {"n" * 70_000: b""}), "has a header of"),
    "long-name": (packed(TASK | {"n" * 300: b""}), "File name too long"),
    "cut": (packed()[:-30], "no whole tar or zip archive"),
    "checksum": (packed()[:-8] + bytes(8), "no whole tar or zip archive"),
    "text": (gzip.compress(b"words"), "no whole tar or zip archive"),
    "null": (None, "has no archive"),
    "no-task": (packed({"notes.txt": b""}), "holds no task"),
    "no-tests": (packed({name: data for name, data in TASK.items() if "test" not in name}), "has no tests/test.sh"),
    "../outside": (packed(), 'its path "../outside" leaves its folder'),
    "p" * 300: (packed(), "File name too long"),
}


def test_each_bad_row_is_named_and_the_rest_are_read(read, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_BYTES", 2 << 20)
    linked = packed(TASK, member("tests/same.md", tarfile.SYMTYPE, "../instruction.md"))
    rows = [("a", packed()), *((name, row[0]) for name, row in BAD_ROWS.items()), ("a/tests", packed()), ("a", linked)]
    (file := tmp_path / "tasks.parquet").write_bytes(table(rows))
    for _ in ("unpacked", "from the store"):
        tasks, broken = read(file)
        assert [task.name for task in tasks] == ["a", "tests", "a~2"]
        assert files_of(tasks[0].path) == TASK
        assert [item.name for item in broken] == [name.removeprefix("../") for name in BAD_ROWS]
        for item, (_, reason) in zip(broken, BAD_ROWS.values(), strict=True):
            assert reason in item.reason
    assert [*tmp_path.rglob("escaped"), *tmp_path.rglob("big")] == []


def test_a_wrong_checksum_or_a_damaged_row_group_costs_only_its_rows(read, tmp_path):
    sha = hashlib.sha256(archive := packed()).hexdigest()
    rows = [(name, archive, "0" if name == "a" else sha) for name in "abcdef"]
    data = bytearray(table(rows, ("task_id", "archive", "tar_sha256"), row_group_size=2))
    start = pyarrow.parquet.ParquetFile(io.BytesIO(data)).metadata.row_group(1).column(1).dictionary_page_offset
    data[start : start + 40] = b"\xff" * 40
    (file := tmp_path / "tasks.parquet").write_bytes(data)
    tasks, broken = read(file)
    assert [task.name for task in tasks] == ["b", "e", "f"]
    assert len(broken) == 3
    assert "tar_sha256" in broken[0].reason
    assert "row 4: cannot be read" in broken[2].reason


def test_a_folder_may_mix_tasks_and_tables(make_task, read, tmp_path):
    folder = make_task({"environment/data.parquet": tasks_table("inside")}, name="a").path.parent
    (folder / "more").mkdir()
    (folder / "more/train-0.PARQUET").write_bytes(tasks_table("a", "b"))
    (folder / "cut.parquet").write_bytes(tasks_table("c")[:-9])
    (folder / "scores.parquet").write_bytes(table([("a", 1)], ("task", "score")))
    tasks, broken = read(folder)
    assert ([task.name for task in tasks], [item.name for item in broken]) == (["a", "b"], ["cut.parquet"])
    assert "but task, score" in read(folder / "scores.parquet")[1][0].reason


@pytest.mark.parametrize("stray", ["instruction.md", "task.toml", "task.yaml", "set/instruction.md"])
def test_a_stray_file_hides_no_task(stray, make_task):
    folder = make_task(name="a").path.parent
    make_task(name="set/b")
    (folder / stray).write_text("")
    tasks, broken = read_tasks([folder])
    assert ([task.name for task in tasks], broken) == (["a", "b"], [])


def test_a_broken_task_is_counted_and_not_searched(make_task):
    folder = make_task({"task.toml": None, "instruction.md": None}, name="bare", read=False).parent
    make_task({"task.toml": "["}, name="damaged", read=False)
    make_task(name="damaged/environment/example")
    tasks, broken = read_tasks([folder])
    assert (tasks, [item.name for item in broken]) == ([], ["bare", "damaged"])


def test_patterns_select_by_name_or_folder(make_task, read, caplog):
    make_task({"task.toml": '[task]\nname = "org/named"'}, name="x/c_easy")
    make_task({"task.toml": None}, name="d_hard", read=False)
    for name in ("b_hard", "a_easy"):
        folder = make_task(name=name).path.parent

    def chosen(include=(), exclude=()):
        return [item.name for group in select(*read(folder), include, exclude, "--") for item in group]

    assert chosen(["*_easy"]) == ["a_easy", "org/named"]
    assert chosen(["org/*", "d_*"]) == ["org/named", "d_hard"]
    assert chosen(exclude=["x/*", "?_hard", "typo"]) == chosen(["*easy"], ["c_easy"]) == ["a_easy"]
    assert '--exclude: "typo" matches no task' in caplog.text
    with pytest.raises(UserError, match='--include: "easy" matches no task; they have names such as a_easy'):
        chosen(["*_hard", "easy"])
    with pytest.raises(UserError, match="leaves none of the 4 tasks"):
        chosen(exclude=["*"])


@pytest.mark.parametrize(
    ("source", "revision", "part"),
    [
        ("org/set", "main", ""),
        ("org/set@feature/x#data/", "feature/x", "data"),
        ("hf://datasets/org/set", "main", ""),
        ("hf://org/set@v1#train", "v1", "train"),
        ("hf://datasets/org/set@v1/data/*.parquet", "v1", "data/*.parquet"),
        ("hf://datasets/org/set@refs/pr/3/data", "refs/pr/3", "data"),
        ("https://huggingface.co/datasets/org/set/", "main", ""),
        ("https://huggingface.co/datasets/org/set@v1#tasks", "v1", "tasks"),
        ("https://huggingface.co/datasets/org/set/tree/refs%2Fpr%2F3/tasks", "refs/pr/3", "tasks"),
        ("https://hf.co/datasets/org/set/resolve/v1/a.parquet?download=true", "v1", "a.parquet"),
    ],
)
def test_spellings_of_a_hub_dataset(source, revision, part):
    assert parse_dataset(source) == Dataset("org/set", revision, part)


def test_a_hub_dataset_is_fetched_once_at_its_revision(hub, names, tmp_path):
    old = hub.push("datasets/org/set", {"tasks.parquet": tasks_table("a")}, "v1")
    folders = {f"{task}/{name}": data for task in ("x/b", "y/c") for name, data in TASK.items()}
    hub.push("datasets/org/set", folders)
    assert names("org/set#y") == ["c"]
    assert not any("/x/b/" in path for path in hub.asked)
    assert [names(source, "train") for source in ("org/set@v1", f"org/set@{old}", "org/set")] == [
        ["a"],
        ["a"],
        ["b", "c"],
    ]
    hub.push("datasets/org/set", {"tasks.parquet": tasks_table("moved")})
    hub.asked.clear()
    assert (names("hf://datasets/org/set"), hub.asked) == (["b", "c"], [])
    for source, message in [
        ("org/sat", "no such dataset"),
        ("org/set@v9", 'no revision "v9"'),
        ("org/set@v1#z", '"z"'),
    ]:
        with pytest.raises(UserError, match=message):
            names(source)


def test_a_mistyped_path_is_not_sent_to_the_hub(hub, names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    for source in ("mine/taks", "data/tasks.parquet", "a/b/c", "taks"):
        with pytest.raises(UserError, match="no such folder"):
            names(source)
    assert hub.asked == []


def test_a_download_that_fails_leaves_no_dataset_and_goes_on(hub, names):
    hub.push("datasets/org/set", {"a.parquet": tasks_table("a"), "b.parquet": tasks_table("b")})
    hub.refused.add("b.parquet")
    with pytest.raises(MachineError, match="cannot be fetched"):
        names("org/set@main")
    hub.refused.clear()
    assert names("org/set@main") == ["a", "b"]


def test_a_datasets_test_split_is_not_trained_on(hub, names, tmp_path):
    files = {f"data/{split}-00000-of-00001.parquet": tasks_table(split) for split in ("train", "test")}
    hub.push("datasets/org/set", files)
    assert [names("org/set", split) for split in ("train", "test", "")] == [["train"], ["test"], ["test", "train"]]
    assert names("org/set#test", "train") == ["test"]
    with pytest.raises(UserError, match="and no validation; name one, as in org/set@main#train"):
        names("org/set", "validation")
    subsets = [
        {"config_name": "long", "data_files": [{"split": "train", "path": "a.jsonl"}, {"split": "x", "path": "b.*"}]},
        {"config_name": "short", "data_files": "c.jsonl", "default": True},
    ]
    rows = {f"{name}.jsonl": json.dumps({"row": name}) for name in "abc"}
    hub.push("datasets/org/chats", rows | {"README.md": f"---\nconfigs: {json.dumps(subsets)}\n---\n"})
    sources = ["org/chats#long", "org/chats#long/x", "org/chats", "hf://datasets/org/chats@main/b.jsonl"]
    assert [row.content()["row"] for row in read_rows(sources, SandboxConfig(store=str(tmp_path)))] == list("abcb")


def commit(repository):
    who = ["-c", "user.name=t", "-c", "user.email=t@example.org"]
    for words in (
        ["init", "-q"],
        ["config", "uploadpack.allowFilter", "1"],
        ["add", "."],
        [*who, "commit", "-qm", "x"],
    ):
        subprocess.run(["git", "-C", repository, *words], check=True)
    return subprocess.check_output(["git", "-C", repository, "rev-parse", "HEAD"], text=True).strip()


def test_harbors_registry_names_tasks_at_their_commits(hub, make_task, read, names, tmp_path, monkeypatch):
    repository = make_task(name="set/a").path.parents[1]
    make_task(name="set/unlisted")
    old = commit(repository)
    make_task({"instruction.md": "Changed."}, name="set/a")
    make_task(name="b")
    commit(repository)

    def entry(path, at=None, url=f"file://{repository}"):
        return {"name": path, "git_url": url, "git_commit_id": at, "path": path}

    bad = [entry("set/gone", old), entry("../up"), {"name": "x"}, entry(str(repository / "b"), url=None)]
    registry = [
        {"name": "bench", "version": "2.0", "description": "", "tasks": [entry("set/a", old), entry("b")]},
        {"name": "bench", "version": "head", "description": "", "tasks": [entry("set/a", "HEAD"), *bad]},
    ]
    hub.pages["/registry.json"] = json.dumps(registry).encode()
    monkeypatch.setenv("TERMRISE_REGISTRY", f"{hub.url}/registry.json")
    tasks, _ = read("bench@2.0")
    assert [(task.name, task.instruction) for task in tasks] == [(name, "Write done to out.txt.") for name in "ab"]
    assert list((tmp_path / "store").rglob("unlisted")) == []
    tasks, broken = read(f"{hub.url}/registry.json#bench@head")
    assert ([task.instruction for task in tasks], len(broken)) == (["Changed."], 4)
    (file := tmp_path / "registry.json").write_text(json.dumps(registry), encoding="utf-8-sig")
    assert [task.name for task in read(f"{file}#bench@head")[0]] == ["b", "a"]
    for source, message in [
        ("bench@3", "2.0, head"),
        ("bunch@2.0", 'did you mean "bench"'),
        (f"{file}#bench", "after @"),
    ]:
        with pytest.raises(UserError, match=message):
            read(source)
    hub.pages.clear()
    repository.rename(tmp_path / "gone")
    assert names("bench@2.0") == ["a", "b"]


def test_credentials_reach_neither_the_store_nor_a_message(make_task, read, names, tmp_path, caplog):
    class Guarded(SimpleHTTPRequestHandler):
        def do_GET(self):
            if b"SECRET" in base64.b64decode(self.headers.get("Authorization", " ").partition(" ")[2]):
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            self.end_headers()

        def log_message(self, *_):
            pass

    caplog.set_level("INFO", "termrise")
    at = commit(repository := make_task(name="a").path.parent)
    subprocess.run(["git", "-C", repository, "update-server-info"], check=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Guarded, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        tasks = [{"path": "a", "git_url": f"http://me:SECRET@{host}/tasks/.git", "git_commit_id": at}]
        (tmp_path / "r.json").write_text(json.dumps([{"name": "set", "version": "1", "tasks": tasks}]))
        assert names(f"http://me:SECRET@{host}/tasks/.git@{at[:8]}") == ["a"]
        assert names(f"http://me:SECRET@{host}/r.json?token=SECRET#set@1") == ["a"]
        for source in (
            f"http://me:SECRET@{host}/tasks/.git@nope",
            f"http://me:SECRET@{host}/tasks/.git@{at[:8]}#nope",
            f"http://SECRET@{host}/nope.git",
            f"http://{host}/nope.git?token=SECRET",
            f"http://me:SE/SECRET@{host}/tasks/.git",
            f"http://me:SECRET#x@{host}/tasks/.git",
            f"http://me:SECRET@{host}",
            f"http://me:SECRET@{host}/nope.json#set@1",
            f"ftp://me:SECRET@{host}/tasks",
        ):
            with pytest.raises(UserError) as raised:
                read(source)
            assert "SECRET" not in str(raised.value)
        server.shutdown()
    assert names(f"http://me:RENEWED@{host}/tasks/.git@{at[:8]}") == ["a"]
    assert "fetching http://127" in caplog.text
    assert "SECRET" not in caplog.text + repr([*(tmp_path / "store").rglob("*"), files_of(tmp_path / "store")])
