"""The top-level schema of the rig file, for each task."""

import re
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BeforeValidator, Field, PrivateAttr, field_validator, model_validator

from edge.config.camera import (
    SIMULATOR_SCHEME,
    CameraConfig,
    ClassificationCameraConfig,
    DecoderName,
    DetectionCameraConfig,
    DraftCameraConfig,
)
from edge.config.fields import Name
from edge.config.integrations import HomeAssistantConfig, WebConfig
from edge.config.mqtt import MqttConfig
from edge.config.regions import Lines, Regions, Zones
from edge.errors import FewviewError
from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor
from edge.geometry.visibility import PERSON_HEIGHT_M
from edge.utils.validation import ConfigError, ConfigModel, parse_optional_section

MAX_CAMERA_COUNT = 64
DODECAHEDRON_VERTEX_COUNT = 20
MAX_TRIGGER_DELAY_S = 60
MAX_TRIGGER_DEADLINE_S = 10
TOPIC_PATTERN = re.compile(r"[^+#\x00-\x1f\x7f-\x9f]{1,256}")
OUTPUT_TOPIC_PATTERN = re.compile(r"fewview/[^/]+/(classes|detections|status|cameras/.*)")

CameraConfigT = TypeVar("CameraConfigT", bound=CameraConfig)


class Rig(ConfigModel, Generic[CameraConfigT]):
    """The settings common to both tasks. A rig is a set of cameras that observe one scene."""

    version: int = 1
    name: Name
    task: Literal["detection", "classification"] = "detection"
    views: Annotated[int, Field(ge=1)]
    rate_hz: Annotated[float, Field(gt=0, le=100)] = 10
    decoding_price: Annotated[float, Field(ge=0, le=1000)] = 1
    decoder: DecoderName = "auto"
    cameras: Annotated[list[CameraConfigT], Field(min_length=1, max_length=MAX_CAMERA_COUNT)]
    mqtt: MqttConfig = MqttConfig()
    web: Annotated[WebConfig | None, BeforeValidator(parse_optional_section)] = None
    home_assistant: Annotated[HomeAssistantConfig | None, BeforeValidator(parse_optional_section)] = None

    _source: str = PrivateAttr("")

    @field_validator("version")
    @classmethod
    def _validate_version(cls, version: int) -> int:
        if version != 1:
            raise ValueError("this release supports only version 1; set it to 1, or upgrade fewview")
        return version

    @model_validator(mode="after")
    def _validate_cameras(self) -> "Rig":
        if self.views > len(self.cameras):
            raise ConfigError(("views",), f"the rig has {len(self.cameras)} cameras; use at most that many")
        for camera_index, camera in enumerate(self.cameras):
            if camera.id in self.camera_ids[:camera_index]:
                raise ConfigError(("cameras", camera_index, "id"), "duplicate camera id; choose a unique one")
            if (camera.scheme == SIMULATOR_SCHEME) != self.is_simulated:
                raise ConfigError(("cameras", camera_index, "url"), "simulate all the cameras or none")
        return self

    @property
    def source(self) -> str:
        """The `--rig` argument from which this rig was loaded, for messages that suggest a command."""
        return self._source or f"{self.name}.yaml"

    @property
    def camera_ids(self) -> list[str]:
        """The camera IDs, in file order."""
        return [camera.id for camera in self.cameras]

    @property
    def is_simulated(self) -> bool:
        """Whether the cameras' frames come from the simulator."""
        return self.cameras[0].scheme == SIMULATOR_SCHEME

    def resolve_max_views(self, option: str | None) -> int:
        """Return the maximum number of views per tick for a `--views` `option`: a number, `all`, or None."""
        camera_count = len(self.cameras)
        if option is None:
            return self.views
        if option == "all":
            return camera_count
        if not option.isdecimal() or not 1 <= int(option) <= camera_count:
            raise FewviewError(f"--views must be an integer from 1 to {camera_count}, or `all`; got {option!r}.")
        return int(option)


class BaseDetectionRig(Rig[CameraConfigT], Generic[CameraConfigT]):
    """The detection settings that do not require a floor or calibrations."""

    coverage_s: Annotated[float, Field(gt=0, le=3600)] = 1
    zones: Zones = Field(default_factory=list)
    lines: Lines = Field(default_factory=list)

    @property
    def regions(self) -> Regions:
        """The zones and counting lines."""
        return Regions(zones=self.zones, lines=self.lines)


class DetectionRig(BaseDetectionRig[DetectionCameraConfig]):
    """A calibrated rig that detects people on a floor."""

    floor: Floor

    @model_validator(mode="after")
    def _validate_geometry(self) -> "DetectionRig":
        for key in ("zones", "lines"):
            for region_index, region in enumerate(getattr(self, key)):
                if not region.geometry.intersects(self.floor.polygon):
                    raise ConfigError((key, region_index), "lies outside floor.area; use meters, on the same axes")
        sample_points = self.floor.sample_points([0, PERSON_HEIGHT_M])
        for camera_index, camera in enumerate(self.cameras):
            obstacle_index = self.floor.find_obstacle_index(camera.calibration.position)
            if obstacle_index is not None:
                raise ConfigError(
                    ("floor", "obstacles", obstacle_index),
                    f"camera {camera.id} is inside this obstacle; shrink its polygon to exclude the camera",
                )
            if not camera.calibration.is_in_view(sample_points).any():
                raise ConfigError(
                    ("cameras", camera_index, "calibration"),
                    "floor.area is outside this camera's view; check that both are in meters, on the same axes",
                )
        return self

    @property
    def calibrations(self) -> dict[str, Calibration]:
        """The calibrations by camera ID."""
        return {camera.id: camera.calibration for camera in self.cameras}


class DraftRig(BaseDetectionRig[DraftCameraConfig]):
    """A detection rig whose floor, or at least one calibration, is missing."""

    floor: Floor | None = None


class TriggerConfig(ConfigModel):
    """Settings for classifying once per MQTT trigger message instead of continuously."""

    topic: str | None = None
    delay_s: Annotated[float, Field(ge=0, le=MAX_TRIGGER_DELAY_S)] = 0
    deadline_s: Annotated[float, Field(gt=0, le=MAX_TRIGGER_DEADLINE_S)] = 1

    @field_validator("topic")
    @classmethod
    def _validate_topic(cls, topic: str | None) -> str | None:
        if topic is None:
            return None
        if not TOPIC_PATTERN.fullmatch(topic):
            raise ValueError("expected one topic of 1 to 256 characters, without + or #")
        if OUTPUT_TOPIC_PATTERN.fullmatch(topic):
            raise ValueError("fewview publishes on this topic; choose another")
        return topic


class ClassificationRig(Rig[ClassificationCameraConfig]):
    """A rig that classifies the object in an inspection area."""

    task: Literal["classification"] = "classification"
    arrangement: Literal["ring", "dodecahedron"] = "ring"  # Camera poses for rendering, in the absence of calibrations.
    threshold: Annotated[float, Field(ge=0, le=1)] = 0.6
    stop_early: bool = True
    trigger: TriggerConfig | None = None

    @field_validator("trigger", mode="before")
    @classmethod
    def _parse_trigger(cls, trigger: Any) -> Any:
        """Enable triggers, with the default settings, for a bare `trigger:` key."""
        return {} if trigger is None else trigger

    @model_validator(mode="after")
    def _validate_classification_cameras(self) -> "ClassificationRig":
        if self.is_simulated:
            raise ConfigError(("cameras", 0, "url"), "the simulator renders only people; use a camera or a video file")
        if self.arrangement == "dodecahedron" and len(self.cameras) != DODECAHEDRON_VERTEX_COUNT:
            raise ConfigError(
                ("arrangement",),
                f"a dodecahedron requires {DODECAHEDRON_VERTEX_COUNT} cameras, not {len(self.cameras)}",
            )
        return self
