"""The state behind the live page and the metrics.

A tick only stores its messages here. Serialization and statistics run on the server's threads, once per request.
"""

import concurrent.futures
import math
import queue
import time
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from edge.imaging.image_io import Size
from edge.outputs.base import Output
from edge.outputs.messages import (
    ClassesMessage,
    DetectionsMessage,
    Envelope,
    LineTotals,
    Message,
    OccupancyMessage,
    RigStatus,
    get_rig_status,
)
from edge.video.camera_group import CameraGroup
from edge.video.frame_set import FrameSet

STALL_TIMEOUT_S = 5.0  # The status is `offline` if the tick loop has not called `update` for this long.
MAX_TICK_RECORD_COUNT = 100
STATISTICS_WINDOW_S = 5.0
IMAGE_TIMEOUT_S = 2.0

ResultMessage = DetectionsMessage | ClassesMessage


class _TickRecord(NamedTuple):
    published_at_s: float
    message: ResultMessage
    decoded_frame_count: int  # Both counts are cumulative.
    received_frame_count: int


class _ImageRequest(NamedTuple):
    camera_id: str
    size: Size
    future: "Future[tuple[np.ndarray | None, ResultMessage | None]]"


class DashboardState(Output):
    """An output that the tick thread writes and the server's threads read.

    It needs no lock: `fault_reasons` and `retained_messages` are replaced on every change, never mutated.
    """

    def __init__(self, camera_ids: list[str]) -> None:
        self.fault_reasons: Mapping[str, str | None] = dict.fromkeys(camera_ids, "starting")
        self.retained_messages: dict[str, Message] = {}  # By topic.
        self.tick_count = 0
        self.total_latency_s = 0.0
        self.view_counts = Counter(dict.fromkeys(camera_ids, 0))
        self.decoded_frame_count = 0
        self.received_frame_count = 0
        self._tick_records: deque[_TickRecord] = deque(maxlen=MAX_TICK_RECORD_COUNT)
        self._updated_at_s = -math.inf
        self._image_requests: queue.SimpleQueue[_ImageRequest] = queue.SimpleQueue()

    @property
    def status(self) -> RigStatus:
        """The rig's status, or `offline` if the tick loop has not started or has stalled."""
        if time.monotonic() - self._updated_at_s > STALL_TIMEOUT_S:
            return "offline"
        return get_rig_status(self.fault_reasons)

    @property
    def has_image_requests(self) -> bool:
        """Whether a call of `request_image` is waiting for `update`."""
        return not self._image_requests.empty()

    def publish(self, message: Envelope, reliable: bool = False) -> None:
        assert isinstance(message, ResultMessage)
        self.tick_count += 1
        self.total_latency_s += message.latency_ms / 1000
        self.view_counts.update(message.cameras)
        self._tick_records.append(
            _TickRecord(time.monotonic(), message, self.decoded_frame_count, self.received_frame_count)
        )

    def publish_camera_status(self, fault_reasons: Mapping[str, str | None]) -> None:
        self.fault_reasons = fault_reasons

    def publish_state(self, topic: str, message: Message) -> None:
        self.retained_messages = self.retained_messages | {topic: message}

    def update(self, cameras: CameraGroup, frame_set: FrameSet | None) -> None:
        """Record a heartbeat and the frame counts, and serve at most one image request from `frame_set`.

        Call this on every iteration of the tick loop. Only the tick thread may read images from a frame set.
        """
        self._updated_at_s = time.monotonic()
        self.decoded_frame_count, self.received_frame_count = cameras.get_frame_counts()
        while frame_set and self.has_image_requests:
            camera_id, size, future = self._image_requests.get()
            if future.set_running_or_notify_cancel():  # False if the request has timed out.
                image = frame_set.get_image(camera_id, size) if camera_id in frame_set.camera_ids else None
                latest_message = self._tick_records[-1].message if self._tick_records else None
                future.set_result((image, latest_message))
                break

    def request_image(self, camera_id: str, size: Size) -> tuple[np.ndarray | None, ResultMessage | None]:
        """Wait up to `IMAGE_TIMEOUT_S` for the camera's next image, and return it (or None) with the latest result."""
        if self.status in ("blind", "offline"):
            return None, None
        request = _ImageRequest(camera_id, size, Future())
        self._image_requests.put(request)
        try:
            return request.future.result(IMAGE_TIMEOUT_S)
        except concurrent.futures.TimeoutError:
            request.future.cancel()
            return None, None

    def get_current_messages(self) -> dict[str, Message]:
        """Return `retained_messages`, with every count marked as unobserved if the tick loop has stalled."""
        if self.status != "offline":
            return self.retained_messages
        return {topic: _mark_unobserved(message) for topic, message in self.retained_messages.items()}

    def create_snapshot(self) -> dict[str, Any]:
        """Return the JSON-serializable state that the live page polls."""
        now_s = time.monotonic()
        records = list(self._tick_records)
        messages = self.get_current_messages()
        snapshot: dict[str, Any] = {
            "status": self.status,
            "fault_reasons": list(self.fault_reasons.values()),
            "retained": {topic: message.model_dump(by_alias=True) for topic, message in messages.items()},
        }
        if records:
            snapshot["result"] = records[-1].message.model_dump(mode="json")
            snapshot["age_s"] = now_s - records[-1].published_at_s
        recent_records = [record for record in records if now_s - record.published_at_s < STATISTICS_WINDOW_S]
        if len(recent_records) > 1:
            snapshot["statistics"] = _compute_statistics(recent_records, len(self.fault_reasons))
        return snapshot


def _mark_unobserved(message: Message) -> Message:
    if isinstance(message, OccupancyMessage):
        return OccupancyMessage(occupancy=None, coverage=0)
    if isinstance(message, LineTotals):
        return message.model_copy(update={"coverage": 0})
    return message


def _compute_statistics(records: Sequence[_TickRecord], camera_count: int) -> dict[str, float]:
    """Compute the tick rate, the median latency, and the fractions of views encoded and of frames decoded."""
    first = records[0]
    last = records[-1]
    duration_s = max(last.published_at_s - first.published_at_s, 1e-3)
    decoded_count = last.decoded_frame_count - first.decoded_frame_count
    received_count = last.received_frame_count - first.received_frame_count
    mean_view_count = float(np.mean([len(record.message.cameras) for record in records]))
    return {
        "rate_hz": (len(records) - 1) / duration_s,
        "latency_ms": float(np.median([record.message.latency_ms for record in records])),
        "encoded_fraction": mean_view_count / camera_count,
        "decoded_fraction": min(decoded_count / max(received_count, 1), 1),
    }
