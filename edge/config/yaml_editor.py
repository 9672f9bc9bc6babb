"""Updates the geometry in a rig file, preserving its comments and formatting."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from edge.config.loading import load_rig_or_draft
from edge.config.regions import Regions
from edge.config.yaml_patch import patch_yaml
from edge.errors import FewviewError
from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor
from edge.utils.files import write_atomic
from edge.utils.validation import ConfigModel, KeyPath


def update_rig_file(
    path: Path, calibrations: Mapping[str, Calibration], floor: Floor | None = None, regions: Regions | None = None
) -> None:
    """Write `calibrations` (by camera ID), and `floor` and `regions` if given, into the rig file at `path`.

    The file is replaced atomically, and only if the edited text loads with exactly the intended values.
    """
    path = path.resolve()
    rig = load_rig_or_draft(str(path))
    if unknown_camera_ids := calibrations.keys() - rig.camera_ids:
        raise FewviewError(f"{path} no longer has {', '.join(sorted(unknown_camera_ids))}.")
    try:
        text = path.read_bytes().decode()
    except UnicodeDecodeError:
        raise FewviewError(f"{path} cannot be edited in its current encoding. Save it as UTF-8 first.") from None

    expected_content = rig.model_dump()
    anchor_error = FewviewError(
        f"Not saved, since {path} shares these values through a YAML anchor. Replace its aliases with the values."
    )
    try:
        if floor:
            text = _patch_section(text, ("floor",), expected_content["floor"], floor)
            expected_content["floor"] = floor.model_dump()
        for camera_id, calibration in calibrations.items():
            camera_index = rig.camera_ids.index(camera_id)
            camera = expected_content["cameras"][camera_index]
            text = _patch_section(text, ("cameras", camera_index, "calibration"), camera["calibration"], calibration)
            camera["calibration"] = calibration.model_dump()
        if regions:
            text = patch_yaml(text, (), expected_content, regions.model_dump())
            expected_content |= regions.model_dump()
    except yaml.YAMLError:
        raise anchor_error from None  # The parser's message would quote the file, which may contain secrets.

    if _load_edited_content(path, text) != expected_content:
        raise anchor_error
    write_atomic(path, text.encode())


def _patch_section(text: str, key_path: KeyPath, old_content: dict[str, Any] | None, section: ConfigModel) -> str:
    """Write `section` at `key_path`. Keys that are absent and keep their default value are not added."""
    defaults = {key: field.default for key, field in type(section).model_fields.items()}
    return patch_yaml(text, key_path, defaults | (old_content or {}), section.model_dump())


def _load_edited_content(path: Path, text: str) -> dict[str, Any]:
    """Load `text` as a rig, through a private temporary file next to `path`, and return its content."""
    temporary_path = path.with_name(f".{path.name}.trial")
    try:
        temporary_path.touch(0o600)
        temporary_path.write_bytes(text.encode())
        return load_rig_or_draft(str(temporary_path)).model_dump()
    except FewviewError as error:
        raise FewviewError(re.sub(rf"{re.escape(str(temporary_path))}:\d+", "Not saved", str(error))) from None
    finally:
        temporary_path.unlink(missing_ok=True)
