"""Home Assistant MQTT discovery: one device per rig, with one entity per count and per camera.

An entity's `unique_id` is derived from its name, its topic and the text of its `value_template`. Changing any of them,
even by whitespace, orphans the entity and its history in existing installations.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from edge.config.rig import DetectionRig, Rig

OCCUPANCY_SETTINGS = {
    "value_template": "{{ value_json.occupancy }}",
    "state_class": "measurement",
    "icon": "mdi:account-group",
}
COVERAGE_SETTINGS = {
    "value_template": "{{ (100 * value_json.coverage) | round | int }}",
    "unit_of_measurement": "%",
    "state_class": "measurement",
    "entity_category": "diagnostic",
}
UNOBSERVED_TIME_SETTINGS = {
    "value_template": "{{ value_json.unobserved_s }}",
    "unit_of_measurement": "s",
    "device_class": "duration",
    "state_class": "total_increasing",
    "entity_category": "diagnostic",
}
CAMERA_SETTINGS = {
    "value_template": "{{ value_json.state }}",
    "payload_on": "online",
    "payload_off": "offline",
    "device_class": "connectivity",
    "entity_category": "diagnostic",
}
AVAILABLE_IF_RUNNING_TEMPLATE = "{{ 'offline' if value == 'offline' else 'online' }}"
AVAILABLE_IF_ANY_CAMERA_TEMPLATE = "{{ 'online' if value in ['online', 'degraded'] else 'offline' }}"


@dataclass(frozen=True)
class Discovery:
    """The discovery messages of one rig.

    Attributes:
        configs: The JSON config of each entity, by discovery topic.
        config_topic_filter: Matches all discovery topics of the rig, including those of an earlier rig file.
        birth_topic: The topic on which Home Assistant publishes `online` when it starts.
    """

    configs: dict[str, str]
    config_topic_filter: str
    birth_topic: str


class _Entity(NamedTuple):
    component: str
    name: str
    topic: str  # Relative to fewview/<rig>/.
    settings: dict[str, str]


def build_discovery(rig: Rig, prefix: str) -> Discovery:
    """Build the discovery messages of `rig` under Home Assistant's discovery `prefix`."""
    node_id = f"fewview_{_create_slug(rig.name, rig.name)}"
    topic_prefix = f"fewview/{rig.name}/"
    configs = {}
    for entity in _iter_entities(rig):
        object_id = _create_slug(entity.name, f"{entity.topic} {entity.settings.get('value_template', '')}")
        availability = AVAILABLE_IF_ANY_CAMERA_TEMPLATE if entity.topic == "classes" else AVAILABLE_IF_RUNNING_TEMPLATE
        config = {
            "name": entity.name,
            "unique_id": f"{node_id}_{object_id}",
            "state_topic": topic_prefix + entity.topic,
            "availability": [{"topic": topic_prefix + "status", "value_template": availability}],
            "device": {"identifiers": [node_id], "name": rig.name, "model": "fewview"},
            "origin": {"name": "fewview"},
        }
        configs[f"{prefix}/{entity.component}/{node_id}/{object_id}/config"] = json.dumps(config | entity.settings)
    return Discovery(configs, f"{prefix}/+/{node_id}/+/config", f"{prefix}/status")


def _iter_entities(rig: Rig) -> Iterator[_Entity]:
    """Yield the entities of `rig`. User-defined names are never interpolated into a template."""
    yield _Entity("sensor", "Status", "status", {"entity_category": "diagnostic"})
    for camera_id in rig.camera_ids:
        yield _Entity("binary_sensor", f"Camera {camera_id}", f"cameras/{camera_id}", CAMERA_SETTINGS)
    if not isinstance(rig, DetectionRig):
        yield _Entity("sensor", "Class", "classes", {"value_template": "{{ value_json.label }}"})
        return
    yield _Entity("sensor", "People", "occupancy", OCCUPANCY_SETTINGS)
    yield _Entity("sensor", "Coverage", "occupancy", COVERAGE_SETTINGS)
    for zone in rig.zones:
        yield _Entity("sensor", f"People in {zone.name}", f"zones/{zone.name}", OCCUPANCY_SETTINGS)
        yield _Entity("sensor", f"Coverage of {zone.name}", f"zones/{zone.name}", COVERAGE_SETTINGS)
    for line in rig.lines:
        for direction in ("in", "out"):
            settings = {"value_template": f"{{{{ value_json['{direction}'] }}}}", "state_class": "total_increasing"}
            yield _Entity("sensor", f"{line.name} {direction}", f"lines/{line.name}", settings)
        yield _Entity("sensor", f"{line.name} coverage", f"lines/{line.name}", COVERAGE_SETTINGS)
        yield _Entity("sensor", f"{line.name} unobserved time", f"lines/{line.name}", UNOBSERVED_TIME_SETTINGS)


def _create_slug(name: str, identity: str) -> str:
    """Reduce `name` to characters that discovery topics allow, and append a digest of `identity` for uniqueness."""
    ascii_name = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
    digest = hashlib.sha256(identity.encode()).hexdigest()
    return f"{ascii_name}_{digest[:8]}"
