"""The public interfaces keep everything that the release had. They may gain flags, keys and entities."""

import json

import pytest

from edge.config.loading import load_rig
from edge.outputs.home_assistant import build_discovery
from edge.outputs.json_schemas import build_schemas
from testing.golden import RELEASED_DIRECTORY, describe_flags, find_differences, normalize_schema, read_golden_file

RELEASED_FLAGS = read_golden_file("flags")


@pytest.mark.parametrize(
    "module_name",
    [name if name.startswith("edge.") else pytest.param(name, marks=pytest.mark.trainer) for name in RELEASED_FLAGS],
)
def test_command_keeps_released_flags(module_name):
    assert list(find_differences(describe_flags(module_name), RELEASED_FLAGS[module_name])) == []


def test_schemas_keep_released_keys_and_constraints():
    schemas = {name: normalize_schema(schema) for name, schema in build_schemas().items()}
    assert list(find_differences(schemas, read_golden_file("schemas"))) == []


@pytest.mark.parametrize("rig_name", ["room", "bench"])
def test_home_assistant_entities_keep_released_ids_and_templates(rig_name):
    discovery = build_discovery(load_rig(str(RELEASED_DIRECTORY / f"{rig_name}.yaml")), "homeassistant")
    configs = {topic: json.loads(payload) for topic, payload in discovery.configs.items()}
    assert list(find_differences(configs, read_golden_file("home_assistant")[rig_name])) == []


@pytest.mark.parametrize(
    ("actual", "expected_differences"),
    [
        ({"a": [1.05, "x"], "added": 1}, []),
        ({"a": [1.2, "x"]}, ["/a/0: expected 1.0, got 1.2"]),
        ({"a": [1.0]}, ["/a: expected [1.0, 'x'], got [1.0]"]),
        ({"b": [1.0, "x"]}, ["/a is missing"]),
    ],
)
def test_comparison_reports_removals_and_changes(actual, expected_differences):
    assert list(find_differences(actual, {"a": [1.0, "x"]}, tolerance=0.1)) == expected_differences
