"""No secret of a recipe is stored or shown, wherever it stood."""

import json
import random

import pytest
from markers import new_marker, placed, secrets_for, text_keys

from termrise.configs.errors import MachineError, UserError
from termrise.configs.loader import dump_recipe, load_recipe
from termrise.configs.redaction import masked, masked_command
from termrise.configs.schema import Recipe
from termrise.envs.folders import differences

BASE = {
    "model": {"name": "m"},
    "rollout": {"sampler": "vllm"},
    "endpoint": {"url": "http://127.0.0.1:1", "model": "m"},
    "author": {"url": "http://127.0.0.1:1"},
}


def test_a_marker_in_any_key_of_the_schema_is_neither_dumped_nor_quoted_by_a_refusal(tmp_path):
    chance, accepted = random.Random(0), set()
    for path, make in text_keys():
        for form in range(len(secrets_for(make, ""))):
            value = secrets_for(make, marker := new_marker(chance))[form]
            (tmp_path / "r.json").write_text(json.dumps(placed(BASE, path, value)))
            try:
                recipe = load_recipe(str(tmp_path / "r.json"))
            except UserError as error:
                shown = str(error)
            else:
                accepted.add(path[:3])
                assert marker.lower() in repr(recipe).lower()
                shown = recipe.model_dump_json() + str([stage.teachers(recipe.endpoint) for stage in recipe.stages])
                Recipe.model_validate(recipe.model_dump(mode="json"))
            assert marker.lower() not in shown.lower(), (path, value)
    assert accepted >= {
        ("tasks", "path"),
        ("vllm", "urls"),
        ("sandbox", "harbor", "options"),
        ("stages", "sft", "data"),
    }


@pytest.mark.parametrize(
    "override",
    [
        "vllm.arguments=[--api-key, first, hunter2x, --max-num-batched-tokens, '8192']",
        "vllm.arguments=[--hf-token=hunter2x]",
        """vllm.arguments=[--loader-config, '{"secret_key": "hunter2x"}']""",
        "vllm.api_key_env=hunter2x",
        "endpoint.api_key_env=hunter2x",
        "sandbox.pass_env=[TOKEN=hunter2x]",
        "sandbox.harbor.options=[hunter2x]",
        "sandbox.harbor.options.api_key:hunter2x",
        "sandbox.harbor={options: {whatever: hunter2x}}",
        "sandbox.images={'me:hunter2x@127.0.0.1:1/a': b}",
        "rollout.template_options.password=hunter2x",
    ],
)
def test_other_places_and_mistakes(override, monkeypatch):
    monkeypatch.setattr("termrise.configs.redaction._known", set())
    try:
        shown = dump_recipe(load_recipe(None, [override], BASE)) + str(masked_command([override]))
    except UserError as error:
        shown = str(error)
    assert "hunter2x" not in shown and "***" in shown


def test_what_is_no_secret_is_kept():
    keys = {
        "tasks": {"path": ["ssh://git@host/a.git@v1", "git@host:a/b.git@v1", "https://host:8443/a@v1", "tb@2.0"]},
        "sandbox": {"images": {"debian:12@sha256:ab": "b:1"}, "reward_key": "key1234", "pass_env": ["MY_TOKEN"]},
        "rollout": {"template_options": {"effort": "high", "eos_token": "</s>", "date": "26 Jul 2024", "n": 3}},
        "vllm": {"arguments": ["--max-num-batched-tokens", "8192", "--tokenizer-mode=auto", "--dtype", "bfloat16"]},
        "stages": [{"divisors": {"private-key": 2}, "reward": "mine:f"}],
    }
    assert masked(keys) == keys


def test_a_secret_may_be_rotated_added_or_removed_but_its_address_may_not_change():
    def dump(user, options, host="a"):
        keys = [f"tasks.path=https://{user}{host}/b.git", f"sandbox.harbor.options={options}"]
        return load_recipe(None, keys, BASE).model_dump(mode="json")

    first = dump("me:old-one@", "{api_key: old-one}")
    assert differences(first, dump("me:new-one@", "{api_key: new-one}")) == differences(first, dump("", "{}")) == ""
    assert "tasks.path" in differences(first, dump("me:old-one@", "{}", host="c"))


def test_an_error_that_quotes_a_secret_loses_it():
    load_recipe(None, ["sandbox.harbor.options={api_key: correct horse}", "tasks.path=http://me:p%40ssword@a/b"], BASE)
    error = MachineError("correct horse, p@ssword and bWU6cEBzc3dvcmQ= were refused")
    assert str(error) == "***, *** and *** were refused"


def test_a_dry_runs_recipe_asks_for_its_secrets_back(tmp_path):
    (tmp_path / "r.yaml").write_text(dump_recipe(load_recipe(None, ["sandbox.harbor.options.key=k"], BASE)))
    with pytest.raises(UserError, match=r"r.yaml: sandbox.harbor.options.key: \*\*\* stands for a secret"):
        load_recipe(str(tmp_path / "r.yaml"))
    assert load_recipe(str(tmp_path / "r.yaml"), ["sandbox.harbor.options.key=k"]).sandbox.harbor.options == {
        "key": "k"
    }
