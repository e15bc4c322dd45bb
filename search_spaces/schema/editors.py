"""The study file as a JSON Schema, for editors. It is made from the sections themselves, so it is always up to date.

It accepts only the standard spelling of each name. The product accepts other spellings too, and makes more checks.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from search_spaces.grids import DISTRIBUTIONS, GENERATORS
from search_spaces.schema.base import NAMED_SECTIONS, Section
from search_spaces.schema.data import DATASETS, LOSSES, DataFiles, DataFunction
from search_spaces.schema.study import MetricBy, OwnMetric, Recipe, StudyFile
from search_spaces.schema.training import ALGORITHMS, MODELS, OPTIMIZERS

Schema = dict[str, Any]
_REFERENCE = {"type": "string", "pattern": ":", "description": "Your own code, as ./file.py:name or module:name."}
_PATH = {"type": "string", "pattern": r"[./\\:]", "description": "Your own file, folder or function."}
_DOTTED = rf"^({'|'.join(NAMED_SECTIONS)})\."
_AXIS = {"$ref": "#/definitions/axis"}


def json_schema(criteria: Mapping[str, tuple[str, Sequence[str]]], metrics: Sequence[str]) -> Schema:
    """`criteria` has each built-in criterion's description and the names of its parameters. `metrics` are names."""
    top = StudyFile.model_json_schema(ref_template="#/definitions/{model}")
    definitions = top.pop("$defs")
    for owner in (top, definitions["Task"]):
        owner["properties"] |= {name: {"$ref": f"#/definitions/{name}"} for name in NAMED_SECTIONS}
    definitions["Task"]["patternProperties"] = {_DOTTED: {}}
    definitions["Search"]["properties"]["space"]["additionalProperties"] = _AXIS
    _allow(definitions["Resources"], "gpu", {"const": "auto"})
    _allow(top, "seeds", {"type": "integer", "minimum": 1})
    top["properties"]["seeds"]["description"] = "A count, of which the paper's five come first, or a list."
    top["properties"]["metrics"]["items"] = {
        "anyOf": [
            {"type": "string", "enum": list(metrics)},
            MetricBy.model_json_schema(),
            OwnMetric.model_json_schema(),
        ]
    }
    for key in ("methods", "risks"):
        top["properties"][key] = {
            "type": "object",
            "properties": {name: {"$ref": f"#/definitions/{name}"} for name in criteria},
            "additionalProperties": {"$ref": "#/definitions/method"},
        }
    definitions |= {
        "dataset": _dataset(),
        "model": _named(MODELS),
        "loss": _named(LOSSES),
        "optimizer": _named(OPTIMIZERS),
        **_methods(criteria),
    }
    about = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A risksweep study file"}
    return top | about | {"definitions": definitions}


def _allow(owner: Schema, key: str, form: Schema) -> None:
    described = owner["properties"][key]
    notes = {name: described.pop(name) for name in ("description", "default") if name in described}
    owner["properties"][key] = {"anyOf": [described, form], **notes}


def _section(section: type[Section]) -> Schema:
    schema = section.model_json_schema()
    for key, described in list(schema["properties"].items()):
        if described.get("type") == "array":  # a list of one may be written bare
            _allow(schema, key, described["items"])
    return schema


def _dataset() -> Schema:
    name = {"anyOf": [{"enum": list(DATASETS)}, _PATH]}
    files, function = _section(DataFiles), _section(DataFunction)
    files["properties"]["name"], function["properties"]["name"] = name, _REFERENCE
    _allow(files, "image_size", {"type": "integer", "minimum": 1})
    return {"anyOf": [name, files, function]}


def _named(known: Mapping[str, type[Section]]) -> Schema:
    forms: list[Schema] = [{"enum": list(known)}]
    for section in dict.fromkeys(known.values()):
        forms.append(schema := _section(section))
        schema["properties"]["name"] = {"enum": [name for name in known if known[name] is section]}
        if len(forms) > 2:  # only the first is the default
            schema["required"] = ["name"]
    plugin = {"type": "object", "properties": {"name": _REFERENCE}, "required": ["name"]}
    return {"anyOf": [*forms, _REFERENCE, plugin]}


def _methods(criteria: Mapping[str, tuple[str, Sequence[str]]]) -> dict[str, Schema]:
    ends = {"type": "array", "items": {"type": "number"}, "minItems": 3, "maxItems": 3}
    generator = {name: ends | {"description": "[first, last, count]"} for name in GENERATORS}
    pair = ends | {"minItems": 2, "maxItems": 2, "description": "[low, high]. It needs search.draws."}
    generator |= dict.fromkeys(DISTRIBUTIONS, pair)
    shared: Schema = dict.fromkeys(Recipe.model_fields, _AXIS)
    own = {name: dict.fromkeys(parameters, _AXIS) for name, (_, parameters) in criteria.items()}
    epochs = _AXIS | {"description": "Of plain training, from which the method goes on."}
    after = {"type": "object", "properties": {"epochs": epochs}, "required": ["epochs"], "additionalProperties": False}
    trainers: Schema = {
        "algorithm": {"anyOf": [{"enum": [*ALGORITHMS, "none"]}, _REFERENCE]},
        "estimator": {"type": "string", "description": "A class with scikit-learn's interface, as module:Name."},
    }
    shared["average"] = {"type": ["object", "boolean", "null"]}
    method = {
        "type": ["object", "null"],
        "properties": {
            "criterion": {"anyOf": [{"enum": list(criteria)}, _REFERENCE]},
            "after": after,
            **trainers,
            **shared,
        },
        "additionalProperties": _AXIS,
        "allOf": [
            {
                "if": {"properties": {"criterion": {"const": name}}, "required": ["criterion"]},
                "then": {"properties": keys},
            }
            for name, keys in own.items()
        ],
    }
    by_label = {
        name: {"description": description, "properties": own[name], "allOf": [{"$ref": "#/definitions/method"}]}
        for name, (description, _) in criteria.items()
    }
    axis = {"description": "One or more values, or a range.", "properties": generator, "additionalProperties": False}
    return {"axis": axis, "method": method, **by_label}
