"""Home Assistant discovery configs."""

import json
import re

import pytest

from edge.config.rig import ClassificationRig, DetectionRig
from edge.outputs.home_assistant import build_discovery
from edge.outputs.messages import LineTotals, OccupancyMessage
from testing.rigs import create_classification_rig, create_detection_rig

TOPIC_PATTERN = re.compile(r"homeassistant/(binary_)?sensor/[a-zA-Z0-9_-]+/[a-zA-Z0-9_-]+/config")
ZONE_NAMES = ("a b", "a_b", "{{ 1 }}", "入口")
ENTITY_COUNT = 18  # The status, 3 cameras, 2 for the floor and for each of 4 zones, and 4 for a line.


@pytest.fixture(scope="module")
def configs():
    overrides = {
        "name": "Große Halle",
        "mqtt": {},
        "zones": [{"name": name, "polygon": [[0, 0], [2, 0], [2, 2], [0, 2]]} for name in ZONE_NAMES],
        "lines": [{"name": "door", "start": [2, 3], "end": [2, 1]}],
    }
    return build_discovery(DetectionRig.model_validate(create_detection_rig() | overrides), "homeassistant").configs


@pytest.fixture(scope="module")
def entities(configs):
    return {config["name"]: config for config in map(json.loads, configs.values())}


def render_template(template, payload):
    """Render a template with the variables that Home Assistant provides."""
    jinja2 = pytest.importorskip("jinja2")
    value_json = json.loads(payload) if "{" in payload else None
    return jinja2.Template(template).render(value=payload, value_json=value_json)


def test_discovery_topics_contain_only_allowed_characters(configs):
    assert [bool(TOPIC_PATTERN.fullmatch(topic)) for topic in configs] == [True] * ENTITY_COUNT


def test_names_with_the_same_slug_get_distinct_unique_ids(entities):
    assert len({config["unique_id"] for config in entities.values()}) == ENTITY_COUNT


def test_state_topic_keeps_names_verbatim(entities):
    assert entities["People in {{ 1 }}"]["state_topic"] == "fewview/Große Halle/zones/{{ 1 }}"


@pytest.mark.parametrize(
    ("entity_name", "message", "expected"),
    [
        ("People in {{ 1 }}", OccupancyMessage(occupancy=None, coverage=0), "None"),
        ("People", OccupancyMessage(occupancy=3, coverage=1), "3"),
        ("door in", LineTotals(in_count=4, out_count=1, since=0), "4"),
        ("door out", LineTotals(in_count=4, out_count=1, since=0), "1"),
        ("Coverage of a b", OccupancyMessage(occupancy=None, coverage=0.57), "57"),
        ("door coverage", LineTotals(in_count=4, out_count=1, since=0, coverage=1), "100"),
        ("door unobserved time", LineTotals(in_count=4, out_count=1, since=0, unobserved_s=12.5), "12.5"),
    ],
)
def test_value_template_extracts_the_value(entities, entity_name, message, expected):
    assert render_template(entities[entity_name]["value_template"], message.to_json()) == expected


@pytest.mark.parametrize(("status", "expected"), [("degraded", "online"), ("offline", "offline")])
def test_availability_follows_the_rig_status(entities, status, expected):
    template = entities["People in {{ 1 }}"]["availability"][0]["value_template"]
    assert render_template(template, status) == expected


def test_classification_rig_has_a_class_sensor():
    rig = ClassificationRig.model_validate(create_classification_rig(mqtt={}))
    assert "Class" in [json.loads(config)["name"] for config in build_discovery(rig, "ha").configs.values()]
