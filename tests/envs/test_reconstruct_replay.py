import asyncio

import pytest

from benchmarks.round_trip import compare, scripted
from termrise.envs.synthesis.reconstruct.replay.replay import replay
from termrise.envs.synthesis.reconstruct.replay.scrub import scrub
from termrise.envs.trajectory import Call, Trajectory, Turn, Verdict

ABC = "a\nb\nc\n"
LISTING = "total 4\n-rwxr-xr-x 1 me me {} Jan  1 12:00 f\n"
DIFF = "diff --git a/f b/f\nindex 1..2 100644\n--- a/f\n+++ b/f\n@@ -1,3 +1,3 @@\n a\n-b\n+X\n c\n"


def rebuilt(*steps, ends="exact", workdir="/app"):
    """Each step is a command, or (command, output), or (command, output, exit status), or a call."""
    steps = [(step, "") if isinstance(step, str) else step for step in steps]
    calls = [s if isinstance(s, Call) else Call("bash", {"command": s[0]}, s[1], (*s, 0)[2], ends) for s in steps]
    turns = (Turn("", calls=tuple(calls)),)
    return replay(Trajectory("", "", "Do it.", "", turns, "claimed", Verdict("pass"), workdir=workdir))


def files(*steps, **options):
    """A whole file's text, a partial one's in a list, and None for a name."""
    found = rebuilt(*steps, **options).files
    return {f.path: {"whole": f.text, "partial": [f.text], "named": None}[f.state] for f in found if f.kind != "folder"}


def edit(old, new, output="Updated.", **more):
    return Call("Edit", {"file_path": "f", "old_string": old, "new_string": new, **more}, output)


CASES = {
    "the method's example": (
        [("cat a", "1\n"), "echo 2 > a", "echo 3 > b", ("cat b", "3\n"), ("cat c", "x\n"), ("cat a", "2\n")],
        {"a": "1\n", "c": "x\n"},
    ),
    "windows join": ([("head -2 f", "a\nb\n"), ("sed -n '3,9p' f", "c\n")], {"f": ABC}),
    "a full window may not be the end": ([("head -n3 f", ABC)], {"f": [ABC]}),
    "a gap keeps the numbers": (
        [("awk 'NR>=2 && NR<=3' f", "b\nc\n"), ("grep -n e f", "5:e\n")],
        {"f": ["\nb\nc\n\ne\n"]},
    ),
    "several ranges": ([("sed -n '1p;3,4p' f", "a\nc\nd\n")], {"f": ["a\n\nc\nd\n"]}),
    "a search of folders": (
        [("grep -rn -A1 b src", "src/f-1.py:2:b\nsrc/f-1.py-3-x:4:y\n")],
        {"src/f-1.py": ["\nb\nx:4:y\n"]},
    ),
    "headers of head": ([("head f g", "==> f <==\na\n\n==> g <==\nb\n")], {"f": "a\n", "g": "b\n"}),
    "two files in one output": ([("cat f g", ABC), ("cat h; cat i", ABC)], dict.fromkeys("fghi")),
    "echo parts outputs": (
        [('for n in f g; do echo "= $n ="; cat $n; done', "= f =\na\n= g =\nb\n")],
        {"f": "a\n", "g": "b\n"},
    ),
    "a filter changes the text": ([("cat f | sort -r", "c\nb\n"), ("cat -A g", "a$\n")], {"f": None, "g": None}),
    "cd": (
        ["cd d", ("(cd e && cat f)", "1\n"), ("cat g", "2\n"), ("cd -; cat /app/h", "/app\n3\n")],
        {"d/e/f": "1\n", "d/g": "2\n", "h": "3\n"},
    ),
    "a failed cd": ([("cd d && rm f", "bash: cd: d: No such file or directory\n", 1), ("cat f", ABC)], {"f": ABC}),
    "a failed read": ([("cat f; cat g", "cat: f: No such file or directory\nb\n"), ("cat h", "", 1)], {"g": "b\n"}),
    "one of two is missing": ([("cat f g", "a\ncat: g: No such file or directory\n", 1)], {"f": "a\n"}),
    "a redirection comes first": (["sort f g > g"], {"f": None}),
    "a hidden failure": ([("cat f 2>/dev/null || echo none", "none\n"), ("cat g 2>/dev/null; true", "")], {}),
    "an append is undone": (["echo d >> f", "echo d >> g", ("cat f", ABC + "d\n"), ("cat g", "d\n")], {"f": ABC}),
    "a substitution is only guessed": (["sed -i s/b/X/ f", ("cat f", "a\nX\nc\n")], {"f": [ABC]}),
    "edits are undone": ([edit("b\n", "X\nY\n"), edit("Y", "Z"), ("cat f", "a\nX\nZ\nc\n")], {"f": ABC}),
    "a failed edit is none": ([edit("q", "b", "Error: no match"), ("cat f", ABC)], {"f": ABC}),
    "an edit with two places": ([edit("b", "c"), ("cat f", "a\nc\nc\n")], {"f": ["b\n"]}),
    "lines after an edit shift": ([("head -2 f", "a\nb\n"), edit("a", "X\nY"), ("tail -n +4 f", "c\n")], {"f": ABC}),
    "a patch in a heredoc": (
        [
            "apply_patch <<'E'\n*** Begin Patch\n*** Update File: f\n*** Move to: g\n"
            "@@\n a\n-b\n+X\n*** Add File: h\n+1\n*** End Patch\nE",
            ("cat g", "a\nX\nc\n"),
            ("cat h", "1\n"),
        ],
        {"f": ABC},
    ),
    "a diff": (["echo X > f", ("git diff", DIFF)], {"f": ABC}),
    "a diff of a staged edit": (["echo X > f", "git add f", ("git diff", DIFF)], {}),
    "git's copy": (["echo X > f", ("git show HEAD:f", ABC)], {"f": ABC}),
    "moves": (["mv d e", "mv f.txt g.txt", ("cat e/h", "1\n"), ("cat g.txt", "2\n")], {"d/h": "1\n", "f.txt": "2\n"}),
    "copies": (["cp f.txt d", "cp -r e g", ("cat d/f.txt", "1\n"), ("cat g/h.py", "2\n")], {"f.txt": None, "e": None}),
    "a program's output": (["make", ("cat out.json", "1\n"), ("cat a.py", "2\n")], {"a.py": "2\n"}),
    "a known script names what it writes": (
        [
            "echo \"open(f'{n}.csv', 'w')\" > s.py",
            "python3 s.py",
            "pip install x",
            ("cat 1.csv", "1\n"),
            ("cat in.txt", "2\n"),
        ],
        {"in.txt": "2\n"},
    ),
    "a name handed to a library": (
        ["python3 -c \"from own import make; make('a.yaml')\"", ("cat a.yaml", "1\n"), ("cat b.yaml", "2\n")],
        {"b.yaml": "2\n"},
    ),
    "a listing settles it": (
        [("ls", "in.json\n"), "make", ("cat in.json", "1\n"), ("cat b.py", "2\n")],
        {"in.json": "1\n"},
    ),
    "a script's edit": (
        [
            ("ls", "f.py  g.py\n"),
            "python3 - <<E\np = 'f.py'\ns = open('g.py').read()\nopen(p, 'w').write(s)\nE",
            ("cat f.py", ABC),
            ("cat g.py", ABC),
        ],
        {"f.py": None, "g.py": ABC},
    ),
    "edits by pattern": (
        ["find . -name '*.py' -exec sed -i s/a/b/ {} +", ("cat f.py", ABC), ("cat g.md", ABC)],
        {"g.md": ABC},
    ),
    "an archive": (["tar xzf a.tgz", ("cat a/f.py", ABC)], {"a.tgz": None}),
    "a size that is not met": ([("ls -l", LISTING.format(60)), ("cat f", ABC)], {"f": [ABC]}),
    "binary": ([("cat f", "\ufffd\0")], {"f": None}),
    "other places": (
        [("cat /etc/passwd", ABC), ("cat ~/.ssh/config", ABC), ("cat ../../data/f", ABC)],
        {"/data/f": ABC},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_replay_keeps_what_was_there_before_the_agent(case):
    steps, expected = CASES[case]
    assert files(*steps) == expected


@pytest.mark.parametrize(
    "mark",
    [
        "\n[... 90 bytes omitted ...]\n",
        "\n[... output limited to 10000 bytes; 5 interior bytes omitted ...]\n",
        "\n[... omitted 9 of 300 lines ...]\n",
        "…12 tokens truncated…",
        "<response clipped>",
        "\n[... Observation truncated due to length ...]\n",
        "\n\n... [7 lines truncated] ...\n",
    ],
)
def test_a_cut_view_is_never_whole_and_keeps_no_split_line(mark):
    assert files(("cat f", f"a\nb\nspl{mark}it\nz\n")) == {"f": ["a\nb\nz\n"]}
    assert files(("cat -n f", f"  1\ta\n  2\tspl{mark}it\n  4\tz\n")) == {"f": ["a\n\n\nz\n"]}


def test_trimmed_output_does_not_pass_for_the_end_of_a_file():
    assert files(("head -4 f", "a\nb\nc"), ends="trimmed") == {"f": [ABC]}
    assert files(("head -40 f", "a\nb\nc"), ends="trimmed") == {"f": ABC}


def test_a_listing_gives_the_final_newline_and_the_run_bit():
    (file,) = rebuilt(("ls -l", LISTING.format(5)), "true", ("cat f", "a\nb\nc"), ends="trimmed").files
    assert (file.text, file.exact, file.executable, file.steps) == ("a\nb\nc", True, True, (3,))


@pytest.mark.parametrize(
    ("steps", "root"),
    [
        ([("pwd", "/srv/x\n"), ("cat /srv/x/src/f", ABC)], "/srv/x"),
        ([("cat src/f", ABC), ("python3 -c x", '  File "/code/src/f", line 1\n', 1)], "/code"),
        ([("cat /srv/x/src/f", ABC), "touch /srv/x/g"], "/srv/x"),
        ([("pwd", "/usr/src/app\n"), ("cat src/f", ABC)], "/app"),
        ([("pwd", "/a $b\n"), ("cat src/f", ABC)], "/app"),
        ([("pwd", "/Users/ann/x\n"), ("cat src/f", ABC)], "/home/user/x"),
    ],
)
def test_the_root_is_found_where_the_log_does_not_give_it(steps, root):
    workspace = rebuilt(*steps, workdir="")
    assert (workspace.root, [file.path for file in workspace.shown]) == (root, ["src/f"])


def test_evidence_of_dependencies_holds_only_plain_names():
    needs = rebuilt(
        ("cat main.py", "import os\nimport yaml\nfrom own import x\nimport odd\n"),
        ("cat own.py", "x = 1\n"),
        "sudo apt-get install -y jq '$(boom)' && pip install -q rich==13.0 -r more.txt ../x",
        ("cargo build", "bash: cargo: command not found\n", 127),
    ).needs
    assert (needs.apt, needs.pip, needs.imports) == (("jq",), ("pyyaml", "rich==13.0"), ("odd", "yaml"))


@pytest.mark.parametrize(
    "secret",
    [
        "key AKIA" + "A1" * 8,
        "ghp_" + "a1" * 18,
        "-----BEGIN RSA PRIVATE KEY-----\na1a1a1a1\n-----END RSA PRIVATE KEY-----",
        "postgres://me:a1a1@db/x",
        "Authorization: Bearer " + "a1" * 10,
        '{"apiKey": "a1a1a1a1"}',
        "DB_PASSWORD=a1a1a1a1",
        "cd /Users/a1a1/x",
        "C:\\Users\\a1a1\\x",
    ],
)
def test_secrets_and_homes_are_scrubbed_everywhere(secret):
    workspace = rebuilt(("cat f", f"{secret}\n"), f"echo '{secret}' > g")
    assert workspace.files[0].scrubbed
    assert "a1a1" not in repr(workspace).lower()


@pytest.mark.parametrize(
    "code", ["token = next_token(2)", "password: str", "TOKEN=$TOKEN", "sk-learn", "src/home/page.ts"]
)
def test_code_that_only_speaks_of_secrets_is_kept(code):
    assert scrub(code) == code


def test_our_own_trajectories_give_back_their_true_environments():
    counts = compare(asyncio.run(scripted(60)))
    assert counts["seen whole"] > 90
    assert counts["called whole, and exact"] >= 0.99 * counts["called whole"]
    assert counts["seen whole, recovered, and called whole"] >= 0.9 * counts["seen whole"]
    assert counts["seen whole, and recovered"] >= 0.95 * counts["seen whole"]
    assert counts["paths that were not there"] == counts["files with a line that they did not have"] == 0
