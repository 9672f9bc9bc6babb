"""The messages that subscribers receive.

Field names and their order are the wire format. Class docstrings become the descriptions in docs/schemas.
"""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
from pydantic import BaseModel, Field

from edge.inference.gallery import GalleryMatch
from edge.selection.classification_loop import ClassificationResult
from edge.selection.detection_loop import DetectionResult
from edge.tracking.line_counter import Direction

if TYPE_CHECKING:
    from edge.tracking.counter import CountResult

RigStatus = Literal["online", "degraded", "blind", "offline"]


class Message(BaseModel):
    """Base class of all JSON messages."""

    version: Literal[1] = Field(default=1, serialization_alias="schema")

    def to_json(self) -> str:
        """Serialize the message, omitting fields that are None."""
        return self.model_dump_json(by_alias=True, exclude_none=True)


class Detection(BaseModel):
    """One person: floor position in meters, detection score, track id, and velocity in meters per second."""

    x: float
    y: float
    score: float
    id: int
    vx: float
    vy: float


class Envelope(Message):
    """The fields that the results of both tasks have in common."""

    topic: ClassVar[str]

    rig: str
    seq: int
    time: float
    instant: int | str | None = None  # The frame index or object name; replays only.
    latency_ms: float
    simulated: Literal[True] | None = None

    @staticmethod
    def create(
        rig_name: str,
        sequence_number: int,
        timestamp_s: float,
        latency_s: float,
        simulated: bool = False,
        instant: int | str | None = None,
    ) -> "Envelope":
        """Create an envelope, rounding `timestamp_s` to 1 ms, or to 1 µs in a replay (when `instant` is given)."""
        return Envelope(
            rig=rig_name,
            seq=sequence_number,
            time=round(timestamp_s, 3 if instant is None else 6),
            instant=instant,
            latency_ms=round(1000 * latency_s, 1),
            simulated=simulated or None,
        )

    def with_detections(self, result: DetectionResult, counts: "CountResult") -> "DetectionsMessage":
        """Return a message with this envelope, the detections in `result`, and their tracks from `counts`."""
        columns = [result.detections.positions, result.detections.scores, counts.velocities]
        rows = np.column_stack(columns).astype(float).round(3)
        detections = [
            {"x": x, "y": y, "score": score, "id": track_id, "vx": vx, "vy": vy}
            for (x, y, score, vx, vy), track_id in zip(rows.tolist(), counts.track_ids.tolist(), strict=True)
        ]
        body = {"cameras": result.camera_ids, "coverage": round(result.coverage, 3), "detections": detections}
        return DetectionsMessage.model_validate(dict(self) | body)

    def with_classes(self, result: ClassificationResult) -> "ClassesMessage":
        """Return a message with this envelope and the class scores and gallery matches in `result`."""
        candidates = [Candidate(label=label, score=round(score, 4)) for label, score in result.top_classes]
        matches = None
        if result.matches is not None:
            matches = [replace(match, distance=round(match.distance, 3)) for match in result.matches]
        return ClassesMessage(
            **dict(self),
            cameras=result.camera_ids,
            label=result.label,
            score=candidates[0].score if candidates else 0,
            top=candidates,
            matches=matches,
        )


class DetectionsMessage(Envelope):
    """The people detected on one tick of a detection rig."""

    topic = "detections"

    cameras: list[str]
    coverage: float
    detections: list[Detection]


class Candidate(BaseModel):
    """A class and its score."""

    label: str
    score: float


class ClassesMessage(Envelope):
    """The result of one tick, or the response to one trigger, of a classification rig."""

    topic = "classes"

    id: int | str | None = None  # The trigger's id.
    reason: str | None = None  # Why a trigger's label is `unknown` regardless of the object.
    cameras: list[str]
    label: str
    score: float
    top: list[Candidate]
    matches: list[GalleryMatch] | None = None


class CameraHealth(Message):
    """The state of one camera. `reason` is free text that describes why it is offline."""

    state: Literal["online", "offline"]
    reason: str | None = None


class EngineMessage(Message):
    """The inference backend (`TensorRT` or `OpenVINO`) and the precision (`int8`, `fp16` or `fp32`) of the run."""

    backend: str
    precision: str


class OccupancyMessage(Message):
    """The number of people on the floor or in a zone (null if unknown), and the fraction of it that is observed."""

    occupancy: int | None
    coverage: float

    def to_json(self) -> str:
        """Serialize the message, with an unknown occupancy as null."""
        return self.model_dump_json(by_alias=True)


class LineTotals(Message):
    """The crossings of one line in each direction, counted from the Unix time `since`.

    `coverage` is the fraction of the line that is observed now. `unobserved_s` is the total time since `since` in
    which crossings may have been missed.
    """

    in_count: int = Field(serialization_alias="in")
    out_count: int = Field(serialization_alias="out")
    since: float
    coverage: float = 0
    unobserved_s: float = 0


class Event(Message):
    """Base class of zone and line events. Delivery is at least once; `id` identifies duplicates."""

    id: str
    rig: str
    time: float
    instant: int | str | None = None  # The frame index; replays only.
    simulated: Literal[True] | None = None
    person: int

    @property
    @abstractmethod
    def topic(self) -> str:
        """The event's topic, relative to fewview/<rig>/."""


class ZoneEvent(Event):
    """A tracked person entered or left a zone.

    `partial` means that the visit's start or end was not observed, so `dwell_s` is a lower bound. `lost` means that
    the visit ended with a tracking failure.
    """

    zone: str
    event: Literal["enter", "leave"]
    dwell_s: float | None = None
    lost: Literal[True] | None = None
    partial: Literal[True] | None = None

    @property
    def topic(self) -> str:
        return f"zones/{self.zone}/events"


class LineEvent(Event):
    """A tracked person crossed a line."""

    line: str
    direction: Direction

    @property
    def topic(self) -> str:
        return f"lines/{self.line}/events"


def get_rig_status(fault_reasons: Mapping[str, str | None]) -> RigStatus:
    """Return `online` if no camera has a fault, `blind` if every camera has one, and `degraded` otherwise."""
    if not any(fault_reasons.values()):
        return "online"
    return "blind" if all(fault_reasons.values()) else "degraded"
