"""Locating and loading rig files."""

from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

from edge.config.rig import ClassificationRig, DetectionRig, DraftRig, Rig
from edge.config.yaml_loader import load_yaml
from edge.errors import FewviewError

RigT = TypeVar("RigT", bound=Rig)


def find_rig_file(name: str) -> Path:
    """Return `name` as a path if that file exists, else the path of the bundled rig with that name."""
    if Path(name).is_file():
        return Path(name)
    bundled_directory = Path(str(resources.files("rig_configs")))
    bundled_paths = {path.name: path for path in sorted(bundled_directory.glob("*.yaml"))}
    filename = name.removeprefix("rig_configs/").removesuffix(".yaml") + ".yaml"
    if filename not in bundled_paths:
        raise FewviewError(f"{name}: no such rig file. Specify a path, or one of {', '.join(bundled_paths)}.")
    return bundled_paths[filename]


def load_rig(name: str) -> DetectionRig | ClassificationRig:
    """Load a complete rig of either task. `name` is a path or the name of a bundled rig."""
    return _load_rig(name, _select_rig_type)


def load_rig_or_draft(name: str) -> DetectionRig | ClassificationRig | DraftRig:
    """Load a rig as `load_rig` does, but accept a detection rig that lacks its floor or calibrations."""
    return _load_rig(name, _select_rig_or_draft_type)


def load_detection_rig(name: str) -> DetectionRig:
    """Load a rig as `load_rig` does, and raise `FewviewError` if its task is not detection."""
    rig = load_rig(name)
    if not isinstance(rig, DetectionRig):
        raise FewviewError(f"This command requires a detection rig, but {name} has `task: classification`.")
    return rig


def load_classification_rig(name: str) -> ClassificationRig:
    """Load a rig as `load_rig` does, and raise `FewviewError` if its task is not classification."""
    rig = load_rig(name)
    if not isinstance(rig, ClassificationRig):
        raise FewviewError(
            f"This command requires a classification rig (`task: classification`), but {name} is a detection rig."
        )
    return rig


def _load_rig(name: str, select_rig_type: Callable[[dict[str, Any]], type[RigT]]) -> RigT:
    rig = load_yaml(find_rig_file(name), select_rig_type)
    rig._source = name
    return rig


def _select_rig_type(content: dict[str, Any]) -> type[DetectionRig | ClassificationRig]:
    task = content.get("task", "detection")
    if task == "detection":
        return DetectionRig
    if task == "classification":
        return ClassificationRig
    # Infer the type for an invalid `task`, so that it is the only error and not one among the other task's keys.
    return DetectionRig if "floor" in content else ClassificationRig


def _select_rig_or_draft_type(content: dict[str, Any]) -> type[DetectionRig | ClassificationRig | DraftRig]:
    rig_type = _select_rig_type(content)
    cameras = content["cameras"] if isinstance(content.get("cameras"), list) else []
    is_calibrated = all(isinstance(camera, dict) and "calibration" in camera for camera in cameras)
    is_complete = "floor" in content and is_calibrated
    return DraftRig if rig_type is DetectionRig and not is_complete else rig_type
