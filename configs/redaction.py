"""Keeps a recipe's secrets out of all that is stored or shown. docs/reference/recipes.md says what counts as one.

A recipe in memory has its secrets. Its JSON form is `masked`, and an error's message goes through `redact`.
"""

import os
import re
from base64 import b64encode
from collections.abc import Callable, Iterator
from typing import Annotated, Any
from urllib.parse import unquote

from pydantic import AfterValidator

MASK = "***"
_OPAQUE = ("options",)  # handed to somebody else's code, so any text in it may be a credential
_FREE_FORM = ("template_options",)  # it shapes the prompt, so what is plainly no credential must be kept
_SECRET_NAME = re.compile(
    r"(?<![a-z])(?:(?:api|access|private|secret)?keys?|(?:api|access|auth)?token|secrets?|pass(?:word|wd|phrase)?|pwd"
    r"|credentials?|auth(?:orization|entication)?|bearer|cookies?|headers?|signature)(?![a-z])"
)
_ALSO_ORDINARY = re.compile(r"(?<!api_)(?<!access_)(?<!private_)(?<![a-z])(?:keys?|pass|headers?|signature)(?![a-z])")
_SPECIAL_TOKEN = re.compile(r"(?:bos|eos|pad|unk|sep)_token")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S{7,}|\S{20,}")
# In each, the group is the secret.
_IN_TEXT = [
    re.compile(pattern)
    for pattern in (
        r"\b(?!ssh:)[a-z][a-z0-9]+://(?![\w.-]+(?::\d+)?[?#])([^/\s]+)@",
        r"\b[a-z][a-z0-9]+://([^/\s:@\[]*:(?!\d*(?:[/\s?#]|$))[^\s@]*)@",  # a password, also one with a slash in it
        r"(?<![\w/:.*@-])([\w.%-]+:[^\s/@]+)@(?!sha\d+:)[\w.-]+[:/]",  # as a registry's or a proxy's is written
        r"(?<![\w-])((?:sk-|hf_|gh[pousr]_|github_pat_|glpat-|xox[abp]-|AKIA|eyJ)(?=[\w.-]*[A-Z\d])[\w.-]{16,})",
        r"\b(?:Bearer|Basic) ((?=\S*[\d=])[\w.+/=~-]{6,})",
    )
]
_QUERY = re.compile(r"(://[^\s?\"']*\?)([^\s\"'#@]+)")
_ASSIGNMENT = re.compile(r"""([\w-]+)(?:["']?\s*[=:]\s*["']?|(?<=\w) +(?=[^-\s]))([^\s"',{}]+)""")
_SHORTEST = 6  # a shorter secret is masked where it stands, but elsewhere it may be any ordinary word
_known: set[str] = set()


def masked(keys: Any, name: str = "") -> Any:
    """A recipe, or the value of its key `name`, as plain data. `redact` knows its secrets from then on."""
    if name in (*_OPAQUE, *_FREE_FORM):
        return _free_form(keys, opaque=name in _OPAQUE, secret=False)
    if name in ("stages", "") and isinstance(keys, dict) and ":" in str(keys.get("kind")):
        return _by_name(keys)  # a stage of the user's own
    if name == "env":  # a harness's variables
        return _by_name(keys)
    if isinstance(keys, dict):
        return {masked(key): masked(value, str(key)) for key, value in keys.items()}
    if isinstance(keys, list | tuple):
        return list(_arguments(keys)) if name == "arguments" else [masked(item, name) for item in keys]
    if not isinstance(keys, str):
        return keys
    if name in ("api_key_env", "pass_env"):
        if keys in os.environ or re.fullmatch(r"[A-Z_][A-Z0-9_]*", keys):
            if _RANDOM.fullmatch(value := os.environ.get(keys, "").strip()):
                _remember(value)
        elif name == "api_key_env" or "=" in keys:  # the secret itself, in place of its variable's name
            return _remember(keys)
    return _in_text(keys, _remember)


def redact(text: str) -> str:
    """Any text, without the secrets of the recipes that were read, and without the credentials of any URL."""
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return _in_text(text, lambda _: MASK)


Redacted = Annotated[str, AfterValidator(redact)]
"""A field of a record that may quote an error, and so a secret."""


def masked_command(words: list[str]) -> list[str]:
    """A command line. Of an override that reaches into a free-form mapping, only the key is left."""

    def shown(word: str) -> str:
        key, equals, value = word.partition("=")
        path = re.findall(r"\w+", key)
        free = {*path, *re.findall(r"\w+", value if value.startswith(("{", "[")) else "")}
        named = key.startswith("stages") and _is_secret_name(key, beyond_doubt=True)
        if equals and (named or free & {*_OPAQUE, *_FREE_FORM, "arguments", "env"}):
            return f"{redact(key)}={MASK}"
        return redact(word)

    return list(map(shown, words))


def without_masks(keys: Any) -> Any:
    """Masked data as it would be had it never held a secret, so that one may be added, changed or removed."""
    if isinstance(keys, dict):
        return {without_masks(key): without_masks(value) for key, value in keys.items() if not _only_masks(value)}
    if isinstance(keys, list):
        return [without_masks(item) for item in keys]
    return re.sub(r"\*{3}@|\?\*{3}", "", keys) if isinstance(keys, str) else keys


def masks_in(keys: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[str | int, ...]]:
    """The paths of the values that have lost a secret."""
    if isinstance(keys, dict | list):
        for key, value in keys.items() if isinstance(keys, dict) else enumerate(keys):
            yield from masks_in(value, (*path, key))
    elif isinstance(keys, str) and re.search(r"(?:^|[=?])\*{3}$|\*{3}@|\?\*{3}", keys):
        yield path


def _only_masks(value: Any) -> bool:
    parts = list(value.values()) if isinstance(value, dict) else value
    return bool(parts) and all(map(_only_masks, parts)) if isinstance(parts, list) else value == MASK


def _is_secret_name(name: object, beyond_doubt: bool = False) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", str(name)).lower()
    words = _ALSO_ORDINARY.sub("", words) if beyond_doubt else words
    return bool(_SECRET_NAME.search(words)) and not _SPECIAL_TOKEN.fullmatch(words)


def _free_form(value: Any, opaque: bool, secret: bool) -> Any:
    if isinstance(value, dict):
        return {masked(key): _free_form(item, opaque, secret or _is_secret_name(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_free_form(item, opaque, secret) for item in value]
    if value is None or isinstance(value, bool) or not (secret or isinstance(value, str)):
        return value
    plain = _in_text(str(value), _remember)
    if secret or (plain == value and _RANDOM.fullmatch(value)):
        return _remember(str(value))
    return MASK if opaque else plain


def _by_name(value: Any, names: tuple[object, ...] = ()) -> Any:
    """Under a name that may be an ordinary setting's, such as `sort_key`, only what looks random is a secret."""
    if isinstance(value, dict):
        return {key: _by_name(item, (*names, key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_by_name(item, names) for item in value]
    if value and isinstance(value, str) and any(_is_secret_name(name, not _RANDOM.search(value)) for name in names):
        return _remember(value)
    return masked(value)


def _arguments(words: list[Any] | tuple[Any, ...]) -> Iterator[Any]:
    """Another program's: what follows a flag such as --api-key, and such a key's value in JSON."""

    def assigned(match: re.Match[str]) -> str:
        return match[0].removesuffix(match[2]) + _remember(match[2]) if _is_secret_name(match[1]) else match[0]

    secret = False
    for word in map(str, words):
        if word.startswith("--"):
            secret = "=" not in word and _is_secret_name(word)
        elif secret:
            yield _remember(word)
            continue
        yield _ASSIGNMENT.sub(assigned, _in_text(word, _remember))


def _in_text(text: str, hide: Callable[[str], str]) -> str:
    for pattern in _IN_TEXT:
        text = pattern.sub(lambda m: m.string[m.start() : m.start(1)] + hide(m[1]) + m.string[m.end(1) : m.end()], text)
    return _QUERY.sub(lambda match: match[1] + hide(match[2]), text)


def _remember(secret: str) -> str:
    """Also its parts, and the forms in which a server may echo it."""
    user, _, password = secret.partition(":")
    parts = [part for part in (user, *re.split(r"[\s&=]", secret)) if _RANDOM.fullmatch(part)]
    basic = b64encode(unquote(f"{user}:{password}").encode(errors="replace")).decode()
    whole = [secret] if not secret.isalpha() or len(secret) >= 12 or not secret.islower() else []
    forms = [form for part in (*whole, password, *parts) for form in (part, unquote(part))]
    if MASK not in secret:
        _known.update(form for form in (*forms, basic) if len(form) >= _SHORTEST and not form.startswith("/"))
    return MASK
