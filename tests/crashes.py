"""Cuts a run short in this process."""

from contextlib import contextmanager
from unittest.mock import patch

import pytest

from scripted import read_lines
from termrise.training.run.metrics import MetricsLogger

EVERY_STEP = "checkpoints.every_s=0"


class Crash(BaseException):
    pass


def crash():
    raise Crash


@contextmanager
def after_row(step, act=crash, raises=Crash):
    def log(tracker, *arguments, original=MetricsLogger.log, **options):
        original(tracker, *arguments, **options)
        if tracker.step == step + 1:
            act()

    with patch.object(MetricsLogger, "log", log), pytest.raises(raises):
        yield


def step_of(run, phase, nth=0):
    return [row["step"] for row in read_lines(run / "metrics.jsonl") if row["phase"] == phase][nth]
