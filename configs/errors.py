"""The failures that reach a person as one message, without a traceback."""

import difflib
from collections.abc import Iterable

from .redaction import redact


class RedactedError(Exception):
    """Its message may be shown and stored, whatever a server or a library put in it."""

    def __str__(self) -> str:
        return redact(super().__str__())


class UserError(RedactedError):
    """Bad input. The message names the file, the key and the fix. Exit status 2."""


class MachineError(RedactedError):
    """The machine or a service failed. Exit status 3."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest choice, or all of them."""
    known = sorted(choices)
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f'did you mean "{close[0]}"?' if close else f"choose from: {', '.join(known)}"


class SandboxError(RedactedError):
    """The sandbox could not do its part."""


class Outage(SandboxError):
    """The host, or the service that runs the sandbox, has failed, which is never the agent's doing."""
