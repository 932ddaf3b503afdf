"""A Dockerfile, and the files around it, mean what they mean to Docker and Harbor."""

import subprocess

import pytest

from boxes import Box
from termrise.configs.errors import UserError
from termrise.configs.sandbox import SandboxConfig
from termrise.envs.sandbox.choice import choose
from termrise.envs.tasks.dockerfile import last_command, parse, with_bases, without_heredocs

START = "FROM debian:bookworm\nWORKDIR /app\n"
INPUTS = {f"environment/{name}": name for name in ("a.txt", "b.txt", "d/.hidden", "d/e/f")}
SHOW = (
    "{ find /app /opt /srv /var/log/a.txt -mindepth 0 \\( -type f -o -empty \\) ! -path /opt ! -path /srv ! -path /app;"
    " env | grep '^[A-E]='; [ $PWD = /app ] || echo in $PWD; } 2>/dev/null | LC_ALL=C sort"
)
MEANINGS = {
    "WORKDIR /app/data\nWORKDIR /app\nCOPY a.txt /app/data": ["/app/data/a.txt"],
    "WORKDIR /app/x/y\nWORKDIR ..\nCOPY a.txt y\nCOPY b.txt z": ["/app/x/y/a.txt", "/app/x/z", "in /app/x"],
    "WORKDIR /app/empty\nWORKDIR /app": ["/app/empty"],
    "COPY a.txt /opt\nCOPY a.txt /var/log": ["/opt/a.txt", "/var/log/a.txt"],
    "COPY d /srv/d\nCOPY a.txt /srv/d/e": ["/srv/d/.hidden", "/srv/d/e/a.txt", "/srv/d/e/f"],
    "COPY a.txt name.\nCOPY a.txt new/": ["/app/name.", "/app/new/a.txt"],
    "COPY a.txt extra* /app/": ["/app/a.txt"],
    "COPY d/* ./": ["/app/.hidden", "/app/f"],
    "ENV A=1\nENV B=${X:-$A} C=${A:+y}": ["A=1", "B=1", "C=y"],
    'ENV A="x y"\nENV B=$A': ["A=x y", "B=x y"],
    "ENV A=1\nENV A=2 B=$A": ["A=2", "B=1"],
    'ENV A=1\nENV B="it\'s $A" C=\'$A "\' D=\\$A E="a\\b\\""': ["A=1", "B=it's 1", 'C=$A "', "D=$A", 'E=a\\b"'],
    "ENV A  two  spaces # kept\nENV B=${X:+no}${X:-${Y:-deep}}$": ["A=two  spaces # kept", "B=deep$"],
    "ENV A=1 \\\n# a comment\n\n  B=x\\\ny": ["A=1", "B=xy"],
    "ARG P=/srv/p Q\nENV A=$P$Q\nWORKDIR $P/a b": ["/srv/p/a b", "A=/srv/p", "in /srv/p/a b"],
}


@pytest.mark.boxes("host", "overlay")
@pytest.mark.parametrize("lines", MEANINGS)
def test_lines_that_need_no_builder_mean_what_they_mean_to_docker(box, make_task, lines):
    task = make_task({"environment/Dockerfile": START + lines, **INPUTS})
    assert box.texts(task, SHOW)[0].splitlines() == MEANINGS[lines]


@pytest.mark.boxes("docker")
@pytest.mark.parametrize("lines", [lines.replace(" Q\n", "\nARG Q\n") for lines in MEANINGS])
def test_a_real_builder_gives_those_meanings(box, make_task, lines):
    task = make_task({"environment/Dockerfile": f"{START}{lines}\nRUN true", **INPUTS})
    assert box.texts(task, SHOW)[0].splitlines() == MEANINGS[lines.replace("\nARG Q\n", " Q\n")]


@pytest.mark.parametrize(
    "text",
    [
        START + "ENV A=${PATH%%:*}",
        START + "ENV A=$$",
        START + "ENV A='open",
        START + "ENV A=1\nARG A=2",
        START + "COPY a.txt b.txt /app/x",
        START + "COPY a.txt /app/x\nCOPY d /app/x",
        START + "COPY a.txt new/.",
        START + "COPY **/f ./",
        START + "COPY --chown=ada a.txt ./",
        START + "COPY --exclude=f d ./",
        START + "COPY --from=debian /etc/passwd ./",
        START + "COPY <<END /app/x\ntext\nEND",
        START + "ONBUILD ENV A=1",
        "# escape=`\n" + START,
        "# syntax=example/frontend\n" + START,
        "FROM node:22\nENV A=$NODE_VERSION",
        "FROM scratch\nCOPY a.txt /",
    ],
)
def test_what_is_not_sure_is_left_to_a_builder(make_task, text):
    with pytest.raises(UserError, match="needs an image"):
        choose(make_task({"environment/Dockerfile": text, **INPUTS}), SandboxConfig(kind="bubblewrap"))


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("ARG V=bookworm\nFROM debian:$V", ""),
        ("ARG V=bookworm\nARG B=debian:$V\nFROM $B", ""),
        ("ARG I=debian V=bookworm\nFROM $I:$V", ""),
        ('ARG R\nARG V="bookworm"\nFROM ${R:+$R/}${I:-debian}:${V} as one', ""),
        ("ARG V=trixie\nARG B=debian:$V\nFROM $B", "V: bookworm"),
        ("ARG V=bookworm\nFROM scratch\nARG V=other\nFROM --platform=$BUILDPLATFORM debian:$V", ""),
    ],
)
def test_arguments_name_the_base_image(make_task, text, arguments):
    compose = f"services: {{main: {{build: {{args: {{{arguments}}}}}}}}}"
    task, named = make_task({"environment/Dockerfile": text, "environment/docker-compose.yaml": compose}), []
    with_bases(task.environment.dockerfile, lambda name: named.append(name) or name)
    assert named == ["debian:bookworm"]


def test_a_base_named_by_an_argument_runs_without_docker(make_task):
    task = make_task({"environment/Dockerfile": "ARG V=bookworm\nFROM debian:$V\nWORKDIR /app"})
    assert Box("host").grade(task, reference=True).success


HEREDOCS = {
    "RUN cat > x << 'EOF'\nfrom os import path\n\n# it's $HOME \\n %s \\\nEOF": (
        "from os import path\n\n# it's $HOME \\n %s \\\n"
    ),
    "RUN cat > x <<EOF\ncmd = $((1 + 1))\nEOF": "cmd = 2\n",
    "RUN cat > x <<EOF\nFROM --platform=linux/s390x debian\n EOF\nEOF": "FROM --platform=linux/s390x debian\n EOF\n",
    'RUN cat <<-A > x && \\\n cat <<"B-2" >> x\n\tFROM a\n\tA\nCMD b\nB-2': "FROM a\nCMD b\n",
    "run <<END\nfrom=1\necho $from > x\nEND": "1\n",
    "RUN echo '<<A' \"<< B\" $((1 << 2)) > x": "<<A << B 4\n",
}


@pytest.mark.parametrize("lines", HEREDOCS)
def test_a_here_document_is_plain_text(make_task, tmp_path, lines):
    text = f"{START}{lines}\nLABEL after=1"
    environment = make_task({"environment/Dockerfile": text}).environment
    assert with_bases(environment.dockerfile, str.upper) == text.replace("debian:bookworm", "DEBIAN:BOOKWORM")
    assert (last_command(environment.dockerfile), environment.needs) == ((), ())
    *_, run, label = parse(without_heredocs(text))
    subprocess.run(["sh", "-c", run.rest], cwd=tmp_path, check=True)
    assert (label.word, run.heredocs, (tmp_path / "x").read_text()) == ("LABEL", (), HEREDOCS[lines])


@pytest.mark.boxes("overlay")
def test_here_documents_build_without_buildkit(box, make_task):
    text = START + "".join(f"WORKDIR /app/{number}\n{lines}\n" for number, lines in enumerate(HEREDOCS))
    assert box.texts(make_task({"environment/Dockerfile": text}), "cat /app/*/x") == [
        "".join(HEREDOCS.values()).strip()
    ]


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("FROM a AS tools\nCMD serve\nFROM b", ()),
        ('FROM a AS first\nCMD ["serve", "x"]\nFROM first', ("serve", "x")),
        ('FROM a AS first\nCMD ["serve"]\nFROM first\nENTRYPOINT ["other"]', ()),
        ('FROM a\nSHELL ["bash", "-c"]\nCMD "serve"', ("bash", "-c", '"serve"')),
    ],
)
def test_the_command_is_that_of_the_stage_that_is_built(make_task, text, command):
    assert last_command(make_task({"environment/Dockerfile": text}).environment.dockerfile) == command


@pytest.mark.parametrize("name", ["docker-compose.yml", "compose.yaml", "compose.yml"])
def test_a_compose_file_of_another_name_is_data(make_task, name):
    files = {
        "environment/Dockerfile": f"{START}COPY {name} /app/",
        f"environment/{name}": "services: {web: {image: nginx}}",
    }
    assert Box("host").texts(make_task(files), f"cat {name}") == ["services: {web: {image: nginx}}"]


@pytest.mark.boxes("host", "docker")
def test_harborignore_leaves_files_out_of_tests_and_solution(box, make_task):
    files = {
        "tests/.harborignore": "\ufefftest_local.py\r\n*.log\r\ncache/\r\n!cache/kept\r\n",
        "tests/deep/.harborignore": "!wanted.log",
        **dict.fromkeys((f"tests/{name}" for name in ("test_local.py", "a.log", "cache/kept", "deep/wanted.log")), ""),
        "tests/test.sh": '[ "$(cd /tests; find . -type f ! -name .guarded\\* | sort | xargs) $(cat /app/out.txt)" = '
        "'./deep/wanted.log ./test.sh solve.sh' ]; echo $((! $?)) > /logs/verifier/reward.txt",
        "solution/.harborignore": "/notes",
        "solution/notes": "",
        "solution/solve.sh": "ls -A /solution > out.txt",
    }
    assert box.grade(make_task(files), reference=True).success


def test_a_script_that_must_run_cannot_be_ignored(make_task):
    with pytest.raises(UserError, match=r"\.harborignore: leaves out test\.sh"):
        make_task({"tests/.harborignore": "*.sh"})
