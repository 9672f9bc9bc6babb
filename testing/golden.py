"""Describes the public interfaces as JSON values, and compares them with those of a release."""

import importlib
import json
import math
import typing
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Any

import typer

RELEASED_DIRECTORY = Path(__file__).resolve().parents[1] / "tests" / "data" / "released"
SCHEMA_ANNOTATIONS = ("$defs", "description", "title")


def read_golden_file(name: str) -> Any:
    """Return the content of `expected/<name>.json` among the released files."""
    return json.loads((RELEASED_DIRECTORY / "expected" / f"{name}.json").read_text())


def describe_flags(module_name: str) -> dict[str, dict[str, Any]]:
    """Return the type, default and range of each option of a command, and of its positional argument."""
    main = importlib.import_module(module_name).main
    app = typer.Typer(add_completion=False)
    app.command()(main)
    annotations = typing.get_type_hints(main)
    flags = {}
    for parameter in typer.main.get_command(app).params:
        names = " ".join([*parameter.opts, *parameter.secondary_opts])
        default = getattr(parameter.default, "value", parameter.default)
        flags[names if names.startswith("-") else "ARGUMENT"] = {
            "type": _describe_type(annotations[str(parameter.name)]),
            "default": default if isinstance(default, int | float | None) else str(default),
            "required": parameter.required,
            "range": [getattr(parameter, bound) for bound in ("min", "max")],
        }
    return flags


def _describe_type(annotation: Any) -> Any:
    """Return the type's name, a one-item list for a repeatable option, or an enum's values as keys."""
    if arguments := typing.get_args(annotation):
        description = _describe_type(arguments[0])
        return [description] if typing.get_origin(annotation) is list else description
    if issubclass(annotation, Enum):
        return dict.fromkeys(member.value for member in annotation)
    return annotation.__name__


def normalize_schema(schema: Any, definitions: dict[str, Any] | None = None) -> Any:
    """Inline the references of a JSON Schema and drop its annotations, which hold internal class names."""
    if isinstance(schema, list):
        return [normalize_schema(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    definitions = definitions or schema.get("$defs", {})
    keywords = dict(schema)
    if "$ref" in keywords:
        keywords = definitions[keywords.pop("$ref").rsplit("/", 1)[1]] | keywords
    return {
        key: normalize_schema(value, definitions) for key, value in keywords.items() if key not in SCHEMA_ANNOTATIONS
    }


def find_differences(actual: Any, expected: Any, tolerance: float = 0, key_path: str = "") -> Iterator[str]:
    """Yield a line for each value of `expected` that `actual` lacks or changes. `actual` may have additional keys.

    Floats may differ by `tolerance`.
    """
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            if key in actual:
                yield from find_differences(actual[key], value, tolerance, f"{key_path}/{key}")
            else:
                yield f"{key_path}/{key} is missing"
    elif isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        for index, (actual_item, expected_item) in enumerate(zip(actual, expected, strict=True)):
            yield from find_differences(actual_item, expected_item, tolerance, f"{key_path}/{index}")
    else:
        are_floats = isinstance(expected, float) and isinstance(actual, float)
        is_equal = math.isclose(actual, expected, abs_tol=tolerance) if are_floats else actual == expected
        if not is_equal:
            yield f"{key_path}: expected {expected!r}, got {actual!r}"
