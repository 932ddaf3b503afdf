from pathlib import Path

from hub import files_of, serve_hub

RUN = Path(__file__).parents[1] / "formats/1/run"


def test_an_export_is_uploaded_only_when_asked_and_is_private_by_default(cli, tmp_path):
    with serve_hub() as hub:

        def export(*options, token="hf_mine"):
            env = {"HF_ENDPOINT": hub.url, "HF_TOKEN": token, "HF_HOME": str(tmp_path), "HF_HUB_DISABLE_XET": "1"}
            return cli("export", RUN, "--out", tmp_path / "out", *options, env=env)

        assert ("not logged in" in export("--push-to-hub", "me/agent", token="").stderr, hub.created) == (True, [])
        hub.push("me/agent", {"model-00001-of-00002.safetensors": "stale", "LICENSE": "mine"})
        assert f"{hub.url}/me/agent/commit/" in export("--push-to-hub", "me/agent").stderr
        exported = {name: data for name, data in files_of(tmp_path / "out").items() if not name.startswith(".")}
        assert hub.files("me/agent") == exported | {"LICENSE": b"mine"}
        assert export("--what", "sft", "--push-to-hub", "me/chats", "--public").returncode == 0
        assert list(hub.files("datasets/me/chats")) == ["train.jsonl"]
        assert [each.get("private", each.get("visibility") == "private") for each in hub.created] == [True, False]
        hub.public.add("datasets/me/chats")
        assert "is public; add --public" in export("--what", "trajectories", "--push-to-hub", "me/chats").stderr
        export("--what", "trajectories", "--push-to-hub", "me/chats", "--public")
        assert {name.partition("/")[0] for name in hub.files("datasets/me/chats")} == {"train.jsonl", "training"}
        hub.refused.add("theirs")
        refused = export("--what", "sft", "--push-to-hub", "theirs/chats")
        assert (refused.returncode, (tmp_path / "out/train.jsonl").exists()) == (2, True)
