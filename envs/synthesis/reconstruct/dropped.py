"""Why a log goes no further."""

NO_ANSWER = "the author or the sandbox did not answer; the same command tries again"


class Dropped(Exception):
    """`reason` is the same for all logs that end this way, so that they can be counted. `detail` is this one's."""

    def __init__(self, reason: str, detail: str = "") -> None:
        self.reason, self.detail = reason, detail[:500].encode(errors="replace").decode()
        super().__init__(f"{reason}: {self.detail}" if detail else reason)
