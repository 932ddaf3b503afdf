"""Makes a run's text short enough, and safe, to put in a page."""

import json

MAX_CHARACTERS = 2000


def cut(text: str, most: int = MAX_CHARACTERS) -> str:
    """Keeps both ends, since an error is usually at the last."""
    if len(text) <= most:
        return text
    half = most // 2
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters are left out of this report …]\n{text[-half:]}"


def embeddable(data: object) -> str:
    """ASCII JSON with no `<`, so that nothing in it can end its element or open a comment."""
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
