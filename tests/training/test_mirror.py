import struct

import pytest

from scripted import read_lines
from termrise.configs.schema import Wandb
from termrise.envs.progress import no_progress
from termrise.training.mirror import Mirror, choose_mode
from termrise.training.tracking import Tracker


def offline_records(path):
    """A .wandb file is a 7-byte header, then records that each have a checksum, a length and a type."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at = path.read_bytes(), 7
    while at < len(data):
        _, length, _ = struct.unpack_from("<IHB", data, at)
        yield Record.FromString(data[at + 7 : at + 7 + length])
        at += 7 + length


def test_an_offline_run_keeps_a_point_whose_step_goes_back(tmp_path):
    mirror = Mirror(Wandb(mode="offline"), tmp_path, "abc", {})
    for step, loss in ((5, 0.5), (2, 0.25)):
        mirror.log(step, {"ppo/loss": loss, "ppo/kl": None})
    mirror.close()
    records = list(offline_records(next(tmp_path.glob("wandb/offline-run-*/*.wandb"))))
    history = [
        {item.key or item.nested_key[0]: item.value_json for item in r.history.item} for r in records if r.history.item
    ]
    assert [(row["step"], row["ppo/loss"]) for row in history] == [("5", "0.5"), ("2", "0.25")]
    assert any(record.metric.step_metric == "step" for record in records)


def test_a_wandb_failure_does_not_stop_the_record(tmp_path, caplog):
    mirror = Mirror(Wandb(mode="offline", project="not/a/valid:name"), tmp_path, "abc", {})
    Tracker(tmp_path / "metrics.jsonl", (), mirror, no_progress).log("stage", "ppo", {"a": 1, "b": float("nan")})
    (row,) = read_lines(tmp_path / "metrics.jsonl")
    assert (row["a"], row["b"]) == (1, None)
    assert "W&B is off" in caplog.text


@pytest.mark.parametrize(
    ("netrc", "key", "mode"), [("", "", "offline"), ("", "k", "online"), ("api.wandb.ai", "", "online")]
)
def test_online_only_when_logged_in(monkeypatch, tmp_path, netrc, key, mode):
    (tmp_path / "netrc").write_text(f"machine {netrc or 'other'} login user password p")
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("WANDB_API_KEY", key)
    assert choose_mode(Wandb()) == mode
