"""The schema of a model directory's `manifest.json`, for each task.

A field's stored key is its alias if it has one, and otherwise its name. Stored keys are part of the released format.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from edge.enums import Precision, SelectionScheme
from edge.geometry.camera_model import Calibration, FrameSize
from edge.geometry.floor_grid import FloorGrid
from edge.geometry.visibility import has_camera_moved
from edge.utils.records import Record

FORMAT_VERSION = 2
MIN_THRESHOLD = 0.1  # training selects a detector's threshold from this range
MAX_THRESHOLD = 0.8

GraphName = str  # "encode", "select", "head" or "head<n>"


def get_context_size(camera_count: int) -> int:
    """Return the length of the `select` graph's `context` input: two values per camera, and one for the views left."""
    return 2 * camera_count + 1


class Manifest(Record):
    """The fields that both tasks share."""

    version: int = FORMAT_VERSION
    task: Literal["detection", "classification"]
    rig: str  # the name of the rig that the model was trained for
    simulator_only: bool = False
    fixed_sets: list[list[str]]  # element n holds the ids of the best fixed subset of n + 1 cameras
    architecture: dict[str, JsonValue]  # read only by the trainer
    training: dict[str, JsonValue] = Field(default_factory=dict)
    graphs: dict[Precision, dict[GraphName, str]] = Field(default_factory=dict)  # relative paths of the ONNX files
    hashes: dict[str, str] = Field(default_factory=dict)  # SHA-256 by relative path


class DetectionLayout(Record):
    """The parameters that determine the tensor shapes of a detector's graphs."""

    input_size: FrameSize
    grid: FloorGrid
    heights_m: tuple[float, ...]  # of the planes that image features are projected onto
    pool_channels: int
    state_channels: int


class DetectionAccuracy(Record):
    """A detector's metrics on the validation split, in percent."""

    max_views: Annotated[int, Field(alias="views")]
    policy: str
    moda: float
    modp: float
    precision: float
    recall: float


class DetectionManifest(Manifest):
    """The manifest of a model that detects people on a floor."""

    task: Literal["detection"] = "detection"
    cameras: dict[str, Calibration]  # by camera id, in the order of the selector's outputs
    layout: DetectionLayout
    scheme: SelectionScheme
    threshold: float  # the minimum heat map score of a detection
    validation: list[DetectionAccuracy] = Field(default_factory=list)

    def iter_errors(self) -> Iterator[str]:
        """Yield one phrase for each value that is out of range, or is inconsistent with another."""
        yield from _iter_fixed_set_errors(self.fixed_sets, self.cameras)
        layout = self.layout
        if not MIN_THRESHOLD <= self.threshold <= MAX_THRESHOLD:
            yield f"'threshold' must be from {MIN_THRESHOLD} to {MAX_THRESHOLD}; got {self.threshold}"
        if min(len(layout.heights_m), layout.pool_channels, layout.state_channels, layout.grid.margin + 1) < 1:
            yield "'layout' has an empty or negative size"
        if list(layout.heights_m) != self.architecture.get("heights_m"):
            yield "'layout.heights_m' differs from 'architecture.heights_m'"

    def describe_camera_changes(self, calibrations: Mapping[str, Calibration]) -> list[str]:
        """Return one phrase for each camera that was added, removed or moved since the selector was trained."""
        added = [f"{camera_id} was added" for camera_id in calibrations if camera_id not in self.cameras]
        removed = [f"{camera_id} was removed" for camera_id in self.cameras if camera_id not in calibrations]
        moved = [
            f"{camera_id} has moved"
            for camera_id, calibration in calibrations.items()
            if camera_id in self.cameras and has_camera_moved(self.cameras[camera_id], calibration, self.layout.grid)
        ]
        return added + removed + moved


class ClassificationLayout(Record):
    """The parameters that determine the tensor shapes of a classifier's graphs."""

    input_size: FrameSize
    camera_count: Annotated[int, Field(alias="cameras")]
    class_count: Annotated[int, Field(alias="classes")]
    view_feature_shape: Annotated[tuple[int, int, int], Field(alias="slot_shape")]  # channels, rows, columns
    head_view_counts: Annotated[tuple[int, ...], Field(alias="slot_counts")]  # ascending; one head graph for each
    pose_embedding_size: Annotated[int, Field(alias="glance_size")]
    descriptor_size: int
    embedding_size: int


class ClassificationAccuracy(Record):
    """A classifier's accuracy on the validation split, in percent."""

    max_views: Annotated[int, Field(alias="views")]
    policy: str
    accuracy: float


class ClassificationManifest(Manifest):
    """The manifest of a model that classifies objects."""

    task: Literal["classification"] = "classification"
    cameras: list[str]  # camera ids, in the order of the selector's outputs
    classes: list[str]  # the last is `unknown`
    layout: ClassificationLayout
    temperatures: list[float]  # element n is the softmax temperature that calibrates the scores of n + 1 views
    validation: list[ClassificationAccuracy] = Field(default_factory=list)

    def iter_errors(self) -> Iterator[str]:
        """Yield one phrase for each value that is out of range, or is inconsistent with another."""
        yield from _iter_fixed_set_errors(self.fixed_sets, self.cameras)
        camera_count = self.layout.camera_count
        if not len(self.cameras) == len(set(self.cameras)) == camera_count:
            yield f"'cameras' must list {camera_count} distinct ids"
        if len(self.classes) != self.layout.class_count:
            yield f"'classes' must list {self.layout.class_count} names"
        if len(self.temperatures) != camera_count or not all(0 < value < math.inf for value in self.temperatures):
            yield f"'temperatures' must list {camera_count} positive numbers"


def _iter_fixed_set_errors(fixed_sets: list[list[str]], camera_ids: Collection[str]) -> Iterator[str]:
    for index, subset in enumerate(fixed_sets):
        if not len(subset) == len(set(subset).intersection(camera_ids)) == index + 1:
            yield f"'fixed_sets.{index}' must list {index + 1} distinct ids from 'cameras'"
