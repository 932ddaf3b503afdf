"""Skills: what to do to a file. Each one's last phrasing is kept out of training."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from .world import FileCheck, Kind, Subject, World, holds


@dataclass(frozen=True)
class Work:
    command: str
    values: Mapping[str, object] = field(default_factory=dict)
    """For the phrasing's fields."""
    result: Subject | None = None
    """The text file that a next step can act on."""


@dataclass(frozen=True)
class Skill:
    needs: Kind
    hint: str
    """Names tools and redirections, never flags or arguments."""
    phrasings: tuple[str, ...]
    apply: Callable[[World, Subject], Work]


SKILLS: dict[str, Skill] = {}
Apply = Callable[[World, Subject], Work]


def skill_in(skills: dict[str, Skill], needs: Kind, hint: str, *phrasings: str) -> Callable[[Apply], Apply]:
    def register(apply: Apply) -> Apply:
        skills[apply.__name__] = Skill(needs, hint, phrasings, apply)
        return apply

    return register


_skill = partial(skill_in, SKILLS)


def leaves(world: World, path: str, lines: tuple[str, ...]) -> Subject:
    world.expect(path, FileCheck(f"{path} has the right text", holds(path, lines)))
    return Subject(path, lines)


def counted(world: World, option: str, file: Subject, number: int) -> Work:
    out = world.name()
    test = f"{holds(out, (str(number),))} || {holds(out, (f'{number} {file.path}',))}"
    world.expect(out, FileCheck(f"{out} has the count", test))
    return Work(f"wc {option} < {file.path} > {out}", {"out": out}, Subject(out, (str(number),)))


def gone(world: World, path: str, secondary: bool = False) -> None:
    world.expect(path, FileCheck(f"{path} is gone", f"[ ! -e {path} ]", secondary))


@_skill(
    "new file",
    "touch",
    "Create {file}, empty.",
    "Make {file} as an empty file.",
    "Add {file} with nothing in it.",
    "I need {file} to exist, with no content.",
)
def create(world: World, file: Subject) -> Work:
    return Work(f"touch {file.path}", result=leaves(world, file.path, ()))


@_skill(
    "new folder",
    "mkdir",
    "Create the directory {file}.",
    "Make a folder called {file}.",
    "Add a new directory, {file}.",
    "Set up {file} as a folder.",
)
def folder(world: World, file: Subject) -> Work:
    world.expect(file.path, FileCheck(f"{file.path} is a folder", f"[ -d {file.path} ]"))
    return Work(f"mkdir {file.path}")


@_skill(
    "new file",
    "echo and >",
    "Write the word {word} to {file}.",
    "Save the text {word} in {file}.",
    "Create {file} containing {word}.",
    "Store {word} as the only line of {file}.",
)
def write(world: World, file: Subject) -> Work:
    word = world.word()
    return Work(f"echo {word} > {file.path}", {"word": word}, leaves(world, file.path, (word,)))


@_skill(
    "text",
    "echo and >>",
    "Append the word {word} to {file}.",
    "Add the line {word} to the end of {file}.",
    "Put {word} at the end of {file}.",
    "Extend {file} with one more line, {word}.",
)
def append(world: World, file: Subject) -> Work:
    word = world.word()
    return Work(f"echo {word} >> {file.path}", {"word": word}, leaves(world, file.path, (*file.lines, word)))


@_skill(
    "text",
    "cp",
    "Copy {file} to {out}.",
    "Make a copy of {file} named {out}.",
    "Back up {file} as {out}.",
    "Duplicate {file}, calling the duplicate {out}.",
)
def copy(world: World, file: Subject) -> Work:
    out = world.name()
    return Work(f"cp {file.path} {out}", {"out": out}, leaves(world, out, file.lines))


@_skill(
    "text",
    "mv",
    "Rename {file} to {out}.",
    "Change the name of {file} to {out}.",
    "Give {file} the new name {out}.",
    "From now on {file} should be called {out}.",
)
def rename(world: World, file: Subject) -> Work:
    out = world.name()
    gone(world, file.path, secondary=True)
    return Work(f"mv {file.path} {out}", {"out": out}, leaves(world, out, file.lines))


@_skill(
    "text",
    "mv",
    "Move {file} into the folder {folder}.",
    "Put {file} inside the directory {folder}.",
    "Move {file} to the {folder} directory.",
    "Relocate {file} so that it is under {folder}.",
)
def move(world: World, file: Subject) -> Work:
    target = world.word()
    world.put(f"{target}/{world.name()}", (world.word(),))
    out = f"{target}/{file.path.rpartition('/')[2]}"
    gone(world, file.path, secondary=True)
    return Work(f"mv {file.path} {target}", {"folder": target}, leaves(world, out, file.lines))


@_skill("text", "rm", "Delete {file}.", "Remove {file}.", "Get rid of {file}.", "Erase {file} from the disk.")
def delete(world: World, file: Subject) -> Work:
    gone(world, file.path)
    return Work(f"rm {file.path}")


@_skill(
    "script",
    "chmod",
    "Make {file} executable.",
    "Give {file} execute permission.",
    "Mark {file} as executable.",
    "Allow {file} to be run as a program.",
)
def executable(world: World, file: Subject) -> Work:
    world.expect(
        file.path, FileCheck(f"{file.path} can be run", f"[ -x {file.path} ] && {holds(file.path, file.lines)}")
    )
    return Work(f"chmod +x {file.path}", result=file)


@_skill(
    "text",
    "wc and >",
    "Count the lines of {file} and save the count in {out}.",
    "Write the number of lines in {file} to {out}.",
    "Save the line count of {file} to {out}.",
    "How many lines has {file}? Put the answer in {out}.",
)
def count(world: World, file: Subject) -> Work:
    return counted(world, "-l", file, len(file.lines))


@_skill(
    "text",
    "sort and >",
    "Sort {file} and save the result in {out}.",
    "Write the sorted lines of {file} to {out}.",
    "Sort the lines of {file} into {out}.",
    "Put an alphabetised version of {file} in {out}.",
)
def sort(world: World, file: Subject) -> Work:
    out = world.name()
    return Work(f"sort {file.path} > {out}", {"out": out}, leaves(world, out, tuple(sorted(file.lines))))


@_skill(
    "text",
    "grep and >",
    "Save the lines containing {word} from {file} to {out}.",
    "Search for {word} in {file} and write the matches to {out}.",
    "Find lines with {word} in {file} and put them in {out}.",
    "Filter {file} down to the lines that mention {word}, as {out}.",
)
def match(world: World, file: Subject) -> Work:
    out, word = world.name(), world.rng.choice(file.lines).split()[0]
    found = tuple(line for line in file.lines if word in line)
    return Work(f"grep {word} {file.path} > {out}", {"word": word, "out": out}, leaves(world, out, found))


@_skill(
    "text",
    "head and >",
    "Save the first {n} lines of {file} to {out}.",
    "Write the top {n} lines of {file} to {out}.",
    "Copy only the first {n} lines of {file} into {out}.",
    "Let {out} hold the opening {n} lines of {file}.",
)
def head(world: World, file: Subject) -> Work:
    out, n = world.name(), world.rng.randint(2, 3)
    return Work(f"head -n {n} {file.path} > {out}", {"n": n, "out": out}, leaves(world, out, file.lines[:n]))


@_skill(
    "text",
    "ln",
    "Create a symbolic link to {file} named {out}.",
    "Make {out} a symlink to {file}.",
    "Symlink {file} as {out}.",
    "Point a soft link called {out} at {file}.",
)
def link(world: World, file: Subject) -> Work:
    out = world.name()
    world.expect(out, FileCheck(f"{out} links to {file.path}", f"[ -L {out} ] && [ {out} -ef {file.path} ]"))
    return Work(f"ln -s {file.path} {out}", {"out": out})


@_skill(
    "text",
    "gzip",
    "Compress {file} with gzip.",
    "Gzip {file}.",
    "Compress {file} to the .gz format.",
    "Shrink {file} into a gzip file.",
)
def compress(world: World, file: Subject) -> Work:
    packed = f"{file.path}.gz"
    test = f'[ -f {packed} ] && is "$(gzip -dc {packed})" ' + " ".join(f"'{line}'" for line in file.lines)
    world.expect(file.path, FileCheck(f"{packed} has the right text", test))
    return Work(f"gzip {file.path}")


@_skill(
    "tar",
    "tar",
    "Extract {file}.",
    "Unpack the archive {file}.",
    "Extract the contents of {file} here.",
    "Take everything out of {file}, into this folder.",
)
def extract(world: World, file: Subject) -> Work:
    member, text = file.lines
    return Work(f"tar -xf {file.path}", result=leaves(world, member, (text,)))


@_skill(
    "text",
    "git",
    "Stage {file} in git.",
    "Add {file} to the git index.",
    "Tell git to track {file}.",
    "Get {file} ready for the next commit.",
)
def stage(world: World, file: Subject) -> Work:
    world.start_repository()
    # The repository's configuration is the agent's, and fsmonitor would run a program of its choice.
    listing = "$(git -c core.fsmonitor= -c safe.directory=/app ls-files)"
    world.expect(".git", FileCheck(f"{file.path} alone is staged", f'is "{listing}" {file.path}'))
    return Work(f"git add {file.path}", result=file)


@_skill(
    "csv",
    "awk and >",
    "Add up the amount column of {file} and save the total in {out}.",
    "Write the sum of the amounts in {file} to {out}.",
    "Total the second column of {file} into {out}.",
    "What do the amounts in {file} come to? Put the answer in {out}.",
)
def total(world: World, file: Subject) -> Work:
    out, amount = world.name(), sum(int(line.split(",")[1]) for line in file.lines[1:])
    command = f"awk -F, 'NR > 1 {{ s += $2 }} END {{ print s }}' {file.path} > {out}"
    return Work(command, {"out": out}, leaves(world, out, (str(amount),)))


@_skill(
    "json",
    "grep, cut and >",
    "Save the value of the key {key} in {file} to {out}.",
    "Write the {key} field of {file} to {out}, without quotes.",
    "Look up {key} in {file} and put its value in {out}.",
    "Let {out} hold what {file} gives for {key}.",
)
def lookup(world: World, file: Subject) -> Work:
    out = world.name()
    key, value = world.rng.choice(list(json.loads("\n".join(file.lines)).items()))
    command = f"""grep '"{key}":' {file.path} | cut -d'"' -f4 > {out}"""
    return Work(command, {"key": key, "out": out}, leaves(world, out, (value,)))


@_skill(
    "broken script",
    "sed",
    "Fix the misspelt command in {file}, changing nothing else.",
    "Correct the one mistyped command in {file}.",
    "Repair the typo that makes {file} fail.",
    "One command in {file} is spelled wrongly. Put just that right.",
)
def repair(world: World, file: Subject) -> Work:
    typo = file.lines[1].split()[0]
    fixed = tuple(line.replace(typo, "echo") for line in file.lines)
    return Work(f"sed -i 's/{typo}/echo/' {file.path}", result=leaves(world, file.path, fixed))
