"""Seeds that depend on what is being done, never on the order in which things happen."""

import hashlib


def derive_seed(*parts: object) -> int:
    """A stable 32-bit seed, from such parts as (run, stage, step, task, attempt)."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest())
