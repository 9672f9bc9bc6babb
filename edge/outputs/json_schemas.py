"""Generates JSON Schemas from the pydantic models of the rig file and of the messages."""

import json
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from edge.config.mqtt import MqttConfig
from edge.config.rig import ClassificationRig, DetectionRig
from edge.outputs import messages

MESSAGE_TYPES: dict[str, Any] = {
    "detections": messages.DetectionsMessage,
    "classes": messages.ClassesMessage,
    "status": messages.RigStatus,
    "camera": messages.CameraHealth,
    "engine": messages.EngineMessage,
    "occupancy": messages.OccupancyMessage,
    "zone-event": messages.ZoneEvent,
    "line": messages.LineTotals,
    "line-event": messages.LineEvent,
}
ENVIRONMENT_VARIABLE_SCHEMA = {"type": "string", "pattern": r"\$\{"}
# The sections of a rig file that may be a boolean instead of a mapping.
OPTIONAL_SECTIONS = (
    (DetectionRig, "web"),
    (DetectionRig, "home_assistant"),
    (ClassificationRig, "web"),
    (ClassificationRig, "home_assistant"),
    (MqttConfig, "tls"),
)


class _SchemaGenerator(GenerateJsonSchema):
    """Omits the field titles that pydantic derives from field names."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _RigSchemaGenerator(_SchemaGenerator):
    """Describes a rig file before substitution: any scalar may be a ${VARIABLE}, and a string may parse as a number."""

    def generate_inner(self, schema: Any) -> dict[str, Any]:
        json_schema = super().generate_inner(schema)
        if schema.get("type") in ("int", "float", "bool"):
            return {"anyOf": [json_schema, ENVIRONMENT_VARIABLE_SCHEMA]}
        is_enumerated = "enum" in json_schema or "const" in json_schema
        if json_schema.get("type") == "string" and not is_enumerated:
            return json_schema | {"type": ["string", "number"]}
        return json_schema


def build_schemas() -> dict[str, dict[str, Any]]:
    """Return the schema of the rig file and of every message, by name."""
    schemas = {"rig": _build_rig_schema()}
    for name, message_type in MESSAGE_TYPES.items():
        schemas[name] = TypeAdapter(message_type).json_schema(mode="serialization", schema_generator=_SchemaGenerator)
    return {name: {"$schema": GenerateJsonSchema.schema_dialect} | schema for name, schema in schemas.items()}


def write_schemas(output_directory: Path) -> None:
    """Write every schema to `output_directory` as <name>.schema.json."""
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, schema in build_schemas().items():
        (output_directory / f"{name}.schema.json").write_text(json.dumps(schema, indent=1) + "\n", encoding="utf-8")


def _build_rig_schema() -> dict[str, Any]:
    schema = TypeAdapter(DetectionRig | ClassificationRig).json_schema(schema_generator=_RigSchemaGenerator)
    for model, key in OPTIONAL_SECTIONS:
        section_schema = schema["$defs"][model.__name__]["properties"][key]
        section_schema["anyOf"] += [{"type": "boolean"}, ENVIRONMENT_VARIABLE_SCHEMA]
    return schema
