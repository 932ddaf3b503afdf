import struct

import pytest
import wandb

from scripted import read_lines
from termrise.configs.schema import WandbConfig
from termrise.envs.progress import no_progress
from termrise.training.ranks import free_port
from termrise.training.run.metrics import MetricsLogger
from termrise.training.run.wandb_logger import WandbLogger, choose_mode


def offline_records(path):
    """A .wandb file is a 7-byte header, then records that each have a checksum, a length and a type."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at = path.read_bytes(), 7
    while at < len(data):
        _, length, _ = struct.unpack_from("<IHB", data, at)
        yield Record.FromString(data[at + 7 : at + 7 + length])
        at += 7 + length


def test_an_offline_run_keeps_a_point_whose_step_goes_back(tmp_path):
    mirror = WandbLogger(WandbConfig(mode="offline"), tmp_path, "abc", {})
    for step, loss in ((5, 0.5), (2, 0.25)):
        mirror.log(step, {"ppo/loss": loss, "ppo/kl": None})
    mirror.close()
    records = list(offline_records(next(tmp_path.glob("wandb/offline-run-*/*.wandb"))))
    history = [
        {item.key or item.nested_key[0]: item.value_json for item in r.history.item} for r in records if r.history.item
    ]
    assert [(row["step"], row["ppo/loss"]) for row in history] == [("5", "0.5"), ("2", "0.25")]
    assert any(record.metric.step_metric == "step" for record in records)


def test_the_recipes_group_and_tags_join_the_users_own(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_TAGS", "mine")
    WandbLogger(WandbConfig(mode="offline", group="arm", tags="ppo"), tmp_path, "abc", {}).close()
    run = next(r.run for r in offline_records(next(tmp_path.glob("wandb/offline-run-*/*.wandb"))) if r.run.run_id)
    assert (run.run_group, set(run.tags)) == ("arm", {"ppo", "mine"})


def test_a_wandb_failure_does_not_stop_the_record(tmp_path, caplog):
    mirror = WandbLogger(WandbConfig(mode="offline", project="not/a/valid:name"), tmp_path, "abc", {})
    MetricsLogger(tmp_path / "metrics.jsonl", (), mirror, no_progress).log("stage", "ppo", {"a": 1, "b": float("nan")})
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
    assert choose_mode(WandbConfig()) == mode


@pytest.fixture
def logged_in(monkeypatch, tmp_path):
    """With no settings but a made-up key, for a server that is a closed port of this machine."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path / "config"))
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{free_port()}")
    wandb.teardown()
    yield
    wandb.teardown()


@pytest.mark.parametrize(
    ("place", "own", "recipe", "mode"),
    [
        ("wandb/settings", "offline", "auto", "offline"),
        ("wandb/settings", "disabled", "auto", "disabled"),
        ("config/settings", "offline", "auto", "offline"),
        ("elsewhere/wandb/settings", "offline", "auto", "offline"),
        ("WANDB_MODE", "dryrun", "auto", "offline"),
        ("WANDB_MODE", "disabled", "offline", "disabled"),
        ("WANDB_MODE", "online", "offline", "offline"),
        ("WANDB_MODE", "online", "auto", "online"),
    ],
)
def test_the_users_own_mode_is_kept(logged_in, monkeypatch, tmp_path, place, own, recipe, mode):
    monkeypatch.setenv("WANDB_DIR", str(tmp_path / "elsewhere"))
    if place == "WANDB_MODE":
        monkeypatch.setenv(place, own)
    else:
        (tmp_path / place).parent.mkdir(parents=True)
        (tmp_path / place).write_text(f"[default]\nmode = {own}\n")
    assert choose_mode(WandbConfig(mode=recipe)) == mode


def test_the_users_own_project_entity_name_and_folder_win(logged_in, monkeypatch, tmp_path):
    (tmp_path / "wandb").mkdir()
    (tmp_path / "wandb/settings").write_text("[default]\nmode = offline\nproject = theirs\nentity = team\n")
    for name, value in {"NAME": "mine", "RUN_GROUP": "seeds", "DIR": str(tmp_path / "logs")}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    WandbLogger(WandbConfig(), tmp_path / "run", "abc", {}).close()
    records = offline_records(next(tmp_path.glob("logs/wandb/offline-run-*/*.wandb")))
    run = next(record.run for record in records if record.run.run_id)
    assert (run.project, run.entity, run.display_name, run.run_group) == ("theirs", "team", "mine", "seeds")
    assert not (tmp_path / "run").exists()
