"""Walks the recipe's schema, and puts markers that stand for secrets in its keys."""

import json
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel, HttpUrl

from termrise.configs.schema import Recipe
from termrise.configs.stage_kinds import STAGE_KINDS

STAGES = {"sft": {"data": "rows.jsonl"}, "rpr": {"critic": {"cold_start": True}}}
URLS = (
    "http://me:{}@127.0.0.1:1/a.git@v1#b",
    "https://{}@127.0.0.1:1/v1",
    "https://{}:x-oauth-basic@127.0.0.1:1/a",
    "git+https://me:p/{}@127.0.0.1:1/a",
    "https://127.0.0.1:1/a.parquet?sig={}&b=1",
    "ssh://me:{}@127.0.0.1:1/a",
    "me:{}@127.0.0.1:1/image:1",
)


def text_keys(annotation=Recipe, path=()):
    """Each place of the schema that takes text, and a function that makes a value for it from some text."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if annotation in (str, HttpUrl):
        yield path, lambda text: text
    elif annotation is Any:
        yield path, None
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            if name != "stages":
                yield from text_keys(field.annotation, (*path, name))
        for kind, section in STAGE_KINDS.items() if annotation is Recipe else ():
            yield from text_keys(section, ("stages", kind))
    elif origin is dict:
        yield from text_keys(parts[1], (*path, "name"))
    elif origin in (tuple, list):
        for inner, make in text_keys(parts[0], path):
            yield inner, (lambda text, make=make: [make(text)]) if inner == path else make
    else:
        for part in parts[:1] if origin is Annotated else parts:
            yield from text_keys(part, path)


def placed(recipe, path, value):
    recipe = node = json.loads(json.dumps(recipe))
    if path[0] == "stages":
        recipe["stages"] = [node := {"kind": path[1], **json.loads(json.dumps(STAGES.get(path[1], {})))}]
        path = path[2:]
    for part in path[:-1]:
        node = node.setdefault(part, {})
    node[path[-1]] = value
    return recipe


def secrets_for(make, marker):
    if make:
        return [make(url.format(marker)) for url in URLS]
    nested = [{"headers": {"X": marker.lower()}}, [{"apiKey": f"a {marker}"}], {"extra": [f"Bearer {marker}"]}]
    return [marker, *nested, *(url.format(marker) for url in URLS)]


def new_marker(chance):
    return f"Mark{chance.getrandbits(40):010x}7"
