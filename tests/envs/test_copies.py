"""A task is known by its content: in overlap with held-out tasks, and in a model's fingerprints."""

import pytest

from termrise.configs.errors import UserError
from termrise.envs.dedup.fingerprints import FILE, Fingerprints, chat_fingerprint, read_fingerprints, task_fingerprint
from termrise.envs.dedup.overlap import Overlap
from termrise.envs.synthesis.families.generate import generate
from termrise.envs.tasks.read import read_task
from termrise.envs.tasks.write import write_task

TEXTS = {
    "short": "Write 42 to /app/out.",
    "bare": "list files",
    "zh": "请计算六乘以七的结果，然后把这个结果作为一行文字写入文件 /app/out，不要写入其他任何内容。",  # noqa: RUF001
    "ja": "六かける七の答えをファイル /app/out に書き込んでください。",
    "th": "คำนวณหกคูณเจ็ด แล้วเขียนผลลัพธ์ลงในไฟล์ /app/out",
    "hi": "छह गुणा सात का उत्तर /app/out में लिखिए।",
    "long": "Work out the answer to the great question of life and\nwrite that number to the file /app/out.",
}
SPACINGS = [str, str.upper, lambda text: " ".join(text.split()), lambda text: text.replace(" ", "\u00a0\u200b\r\n")]
FOOTER = "The output file must be a JSON object with this exact structure and nothing else."
STORY = (
    "The nightly backup has failed since Tuesday. Its log is in /var/log/backup, with one file for each host. "
    "Find the hosts whose last run ended in a warning. Write their names to /app/hosts.txt, sorted by name. "
    "Leave the logs as they are, since the auditors will read them next week."
)


@pytest.fixture
def task(make_task):
    made = []

    def make(text, **files):
        made.append(text)
        extra = {f"environment/{name}": content for name, content in files.items()}
        solution = {"solution/solve.sh": f"true # {len(made)}"}
        return make_task({"instruction.md": text, **solution, **extra}, name=f"t{len(made)}")

    return make


def trained_on(*tasks):
    return Fingerprints(tasks=frozenset(map(task_fingerprint, tasks)))


@pytest.mark.parametrize("name", TEXTS)
def test_a_copy_is_found_whatever_its_length_spacing_or_script(task, name):
    held_out = {key: task(text) for key, text in TEXTS.items()}
    overlap = Overlap(list(held_out.values()))
    for spaced in SPACINGS:
        copy = task(spaced(TEXTS[name]), note="an extra file")
        assert overlap.of_task(copy) == f"it is a copy of the held-out {held_out[name].name}"
        assert trained_on(copy).seen(list(held_out.values())) == [held_out[name]]


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize("prompt", ["{}", "Be brief.\nTask Description:\n{}\n\nCurrent screen:\n$", "<task>{}</task>"])
def test_a_task_is_found_in_a_chat(task, name, prompt):
    held_out = {key: task(text) for key, text in TEXTS.items()}
    overlap = Overlap(list(held_out.values()))
    for spaced in SPACINGS:
        text = spaced(TEXTS[name])
        for messages in ([prompt.format(text)], ["Hello.", text]):
            assert overlap.asked_in(messages) == held_out[name]
            chats = Fingerprints(chats=frozenset([chat_fingerprint(messages)]))
            assert chats.seen(list(held_out.values())) == [held_out[name]]
    assert overlap.asked_in(["Hello.", "usage: ls, to list files in a folder"]) is None


@pytest.mark.parametrize(
    "texts",
    [
        (f"Count the lines of /app/a.txt. {FOOTER}", f"Find the oldest user. {FOOTER}"),
        (f"{FOOTER} Sum the prices.", f"{FOOTER} Name each host."),
        (
            "统计日志里的错误行数。输出文件必须是一个对象并且不含其他内容。",
            "找出最老的用户是谁。输出文件必须是一个对象并且不含其他内容。",
        ),
        ("Write 42 to /app/out.", "Write 43 to /app/out."),
        ("List the files.", "List the files. Then delete the largest."),
    ],
)
def test_unrelated_tasks_may_share_a_sentence(task, texts):
    held_out, other = map(task, texts)
    assert (Overlap([held_out], 13, [other]).of_task(other), trained_on(other).seen([held_out])) == ("", [])


def test_a_long_preamble_is_ignored_where_many_tasks_have_it(task):
    held_out, *others = (task(f"{STORY} {ask}.") for ask in ("Use awk", "Be quick", "Add dates", "Skip one"))
    assert not any(map(Overlap([held_out], 13, others).of_task, others))
    assert trained_on(*others).seen([held_out, others[0]]) == [others[0]]


@pytest.mark.parametrize("edited", [f"Hello! {STORY}", f"{STORY} {FOOTER} {FOOTER}", STORY.replace("Tuesday", "May")])
def test_a_lightly_edited_copy_is_found(task, edited):
    held_out, copy = task(STORY), task(edited)
    assert "nearly a copy" in Overlap([held_out], 13, [copy]).of_task(copy)
    assert trained_on(copy).seen([held_out]) == [held_out]


def test_tasks_with_one_instruction_for_all_are_told_apart_by_their_files(task):
    held_out, *others, copy = (task(f"Make the tests pass. {FOOTER}", code=code) for code in "abca")
    overlap = Overlap([held_out], 13, [*others, copy])
    assert [bool(overlap.of_task(each)) for each in (*others, copy)] == [False, False, True]
    assert (trained_on(*others).seen([held_out]), trained_on(*others, copy).seen([held_out])) == ([], [held_out])


def test_built_in_test_tasks_are_not_taken_for_the_training_ones(tmp_path):
    train, test = (
        [read_task(write_task(draft, tmp_path)) for draft in generate(count, 0, split)]
        for count, split in ((140, "train"), (56, "test"))
    )
    chats = Fingerprints(chats=frozenset(chat_fingerprint([task.instruction]) for task in train))
    assert (trained_on(*train) | chats).seen([*test, *train]) == train
    assert not any(map(Overlap(test, 13, train).of_task, train))


def test_fingerprints_come_back_from_a_models_folder_and_hold_no_text(task, tmp_path):
    assert not read_fingerprints(tmp_path)
    (written := trained_on(task(STORY))).write(tmp_path)
    assert (read_fingerprints(tmp_path), "backup" in (tmp_path / FILE).read_text()) == (written, False)
    (tmp_path / FILE).write_text('{"format_version": 1, "tasks": 3}')
    with pytest.raises(UserError, match=f"{FILE}: is damaged"):
        read_fingerprints(tmp_path)
