"""Further skills, which are only for training. None uses a program that evaluation holds out."""

import base64
import hashlib
from collections.abc import Callable, Iterable

from .skills import Apply, Skill, Work, counted, gone, leaves, skill_in
from .world import FileCheck, Kind, Subject, World, holds

BROAD_SKILLS: dict[str, Skill] = {}


def _skill(needs: Kind, *phrasings: str) -> Callable[[Apply], Apply]:
    """They have no hint, as a user's tasks have none, and no phrasing is kept for evaluation."""
    return skill_in(BROAD_SKILLS, needs, "", *phrasings, phrasings[0])


def _saved(world: World, command: str, lines: Iterable[str], **values: object) -> Work:
    out = world.name()
    return Work(f"{command} > {out}", {"out": out, **values}, leaves(world, out, tuple(lines)))


def _content(file: Subject) -> bytes:
    return "".join(f"{line}\n" for line in file.lines).encode()


def _filled(world: World, folder: Subject) -> list[str]:
    for name in (names := [world.name() for _ in range(3)]):
        world.put(f"{folder.path}/{name}", (world.word(),))
    return names


@_skill(
    "text",
    "Write the distinct lines of {file} to {out}, sorted.",
    "Sort {file} into {out}, dropping repeats.",
    "Save each line of {file} once in {out}, in alphabetical order.",
)
def distinct(world: World, file: Subject) -> Work:
    world.put(file.path, (*file.lines, *file.lines[:2]))
    return _saved(world, f"sort -u {file.path}", sorted(file.lines))


@_skill(
    "text",
    "Write the lines of {file} to {out}, last line first.",
    "Reverse the order of the lines of {file} into {out}.",
    "Save {file} upside down as {out}.",
)
def reverse(world: World, file: Subject) -> Work:
    return _saved(world, f"tac {file.path}", reversed(file.lines))


@_skill(
    "text",
    "Write {file} in upper case to {out}.",
    "Convert {file} to capitals and save it as {out}.",
    "Make {out} an upper-case copy of {file}.",
)
def upper(world: World, file: Subject) -> Work:
    return _saved(world, f"tr a-z A-Z < {file.path}", map(str.upper, file.lines))


@_skill(
    "text",
    "Count the words of {file} and save the count in {out}.",
    "Write the number of words in {file} to {out}.",
    "Save the word count of {file} to {out}.",
)
def words(world: World, file: Subject) -> Work:
    world.put(file.path, (*file.lines, f"{world.word()} {world.word()}"))
    return counted(world, "-w", file, len(file.lines) + 2)


@_skill(
    "text",
    "Write the size of {file} in bytes to {out}.",
    "Count the bytes of {file} and save the count in {out}.",
    "Save the number of bytes in {file} to {out}.",
)
def size(world: World, file: Subject) -> Work:
    return counted(world, "-c", file, len(_content(file)))


@_skill(
    "csv",
    "Save the first column of {file}, with its heading, to {out}.",
    "Write the first field of every line of {file} to {out}.",
    "Cut the first column out of {file} into {out}, heading included.",
)
def column(world: World, file: Subject) -> Work:
    return _saved(world, f"cut -d, -f1 {file.path}", (line.partition(",")[0] for line in file.lines))


@_skill(
    "text",
    "Replace {old} with {new} in {file}.",
    "In {file}, change {old} to {new}.",
    "Edit {file} so that {old} becomes {new}.",
)
def substitute(world: World, file: Subject) -> Work:
    old, new = max(file.lines, key=len), world.word()
    changed = leaves(world, file.path, tuple(line.replace(old, new) for line in file.lines))
    return Work(f"sed -i 's/{old}/{new}/' {file.path}", {"old": old, "new": new}, changed)


@_skill(
    "text",
    "Save the lines of {file} that lack {word} to {out}.",
    "Write {file} to {out} without the lines containing {word}.",
    "Filter {word} lines out of {file}, into {out}.",
)
def exclude(world: World, file: Subject) -> Work:
    word = max(file.lines, key=len)
    return _saved(world, f"grep -v {word} {file.path}", (line for line in file.lines if word not in line), word=word)


@_skill(
    "text",
    "Count the lines of {file} that contain {word}, and save the count in {out}.",
    "Write to {out} how many lines of {file} have {word}.",
    "Save the number of lines with {word} in {file} to {out}.",
)
def tally(world: World, file: Subject) -> Work:
    word = max(file.lines, key=len)
    lines = world.put(file.path, (*file.lines, *[word] * world.rng.randint(1, 4))).lines
    return _saved(world, f"grep -c {word} {file.path}", [str(sum(word in line for line in lines))], word=word)


@_skill(
    "text",
    "Join {file} and {other} into {out}.",
    "Write {file} followed by {other} to {out}.",
    "Concatenate {file} and {other} as {out}.",
)
def concatenate(world: World, file: Subject) -> Work:
    other = world.make("text")
    return _saved(world, f"cat {file.path} {other.path}", (*file.lines, *other.lines), other=other.path)


@_skill(
    "text",
    "Encode {file} in base64 and save it as {out}.",
    "Write the base64 form of {file} to {out}.",
    "Make {out} the base64 encoding of {file}.",
)
def encode(world: World, file: Subject) -> Work:
    return _saved(world, f"base64 {file.path}", base64.encodebytes(_content(file)).decode().split())


@_skill(
    "text",
    "Save the SHA-256 checksum of {file} to {out}.",
    "Write the sha256 of {file} to {out}.",
    "Hash {file} with SHA-256, into {out}.",
)
def checksum(world: World, file: Subject) -> Work:
    out, digest = world.name(), hashlib.sha256(_content(file)).hexdigest()
    world.expect(out, FileCheck(f"{out} has the checksum", f"grep -qw {digest} {out}"))
    return Work(f"sha256sum {file.path} > {out}", {"out": out})


@_skill(
    "text",
    "Pack {file} into the archive {out}.",
    "Create the tar archive {out} with {file} in it.",
    "Archive {file} as {out}.",
)
def archive(world: World, file: Subject) -> Work:
    out = f"{world.word()}.tar"
    world.expect(out, FileCheck(f"{out} holds {file.path}", f'is "$(tar -xOf {out})" {" ".join(file.lines)}'))
    return Work(f"tar -cf {out} {file.path}", {"out": out})


@_skill(
    "text", "Empty {file}, but keep the file.", "Truncate {file} to zero bytes.", "Clear all the text out of {file}."
)
def empty(world: World, file: Subject) -> Work:
    return Work(f"truncate -s 0 {file.path}", result=leaves(world, file.path, ()))


@_skill(
    "text",
    "Give {file} the mode 600.",
    "Let only its owner read and write {file}.",
    "Set the permissions of {file} to rw-------.",
)
def private(world: World, file: Subject) -> Work:
    test = f'[ "$(stat -c %a {file.path})" = 600 ] && {holds(file.path, file.lines)}'
    world.expect(file.path, FileCheck(f"{file.path} is private", test))
    return Work(f"chmod 600 {file.path}")


@_skill(
    "new folder",
    "Create the nested folders {file}/{inner}.",
    "Make the directory {file}/{inner}, with its parent.",
    "Add the whole path {file}/{inner} as folders.",
)
def nest(world: World, file: Subject) -> Work:
    path = f"{file.path}/{(inner := world.word())}"
    world.expect(path, FileCheck(f"{path} is a folder", f"[ -d {path} ]"))
    return Work(f"mkdir -p {path}", {"inner": inner})


@_skill(
    "new folder",
    "Delete the folder {file} with all that is in it.",
    "Remove the directory {file} and its contents.",
    "Get rid of the whole {file} folder.",
)
def prune(world: World, file: Subject) -> Work:
    for name in _filled(world, file):
        del world.intact[f"{file.path}/{name}"]
    gone(world, file.path)
    return Work(f"rm -r {file.path}")


@_skill(
    "new folder",
    "List the names in the folder {file} in {out}, sorted, one a line.",
    "Write the sorted names of the files in {file} to {out}.",
    "Save a plain listing of the directory {file} to {out}.",
)
def listing(world: World, file: Subject) -> Work:
    return _saved(world, f"ls {file.path}", sorted(_filled(world, file)))


@_skill(
    "new folder",
    "Find the .cfg file somewhere under {file} and save its path to {out}.",
    "Search {file} for a name that ends in .cfg, and write its path to {out}.",
    "Put the path of the only .cfg file below {file} in {out}.",
)
def locate(world: World, file: Subject) -> Work:
    _filled(world, file)
    path, out = world.put(f"{file.path}/{world.word()}/{world.word()}.cfg", (world.word(),)).path, world.name()
    test = " || ".join(holds(out, (start + path,)) for start in ("", "./", "/app/"))
    world.expect(out, FileCheck(f"{out} has the path", test))
    return Work(f"find {file.path} -name '*.cfg' > {out}", {"out": out})
