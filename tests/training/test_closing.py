import asyncio
import threading
from contextlib import suppress

from termrise.configs.schema import RolloutConfig
from termrise.training.ranks import Ranks
from termrise.training.rollout import stream


def test_closing_ends_work_that_has_lost_its_cancellation(monkeypatch):
    async def deaf_once():
        waiting.set()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(30)
        await asyncio.sleep(30)

    monkeypatch.setattr("termrise.envs.concurrency._CANCEL_AGAIN_S", 0.01)
    rollouts, waiting = stream.Rollouts(RolloutConfig(), None, None, Ranks()), threading.Event()
    work = rollouts.in_background(deaf_once())
    waiting.wait()
    rollouts.close()
    assert work.cancelled()
