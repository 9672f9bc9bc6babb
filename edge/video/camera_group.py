"""All live cameras of a rig, as a source of synchronized frame sets."""

import threading
import time
from collections.abc import Mapping, Sequence

import numpy as np

from edge.errors import FewviewError
from edge.imaging.image_io import Size
from edge.imaging.preprocessing import Preprocessor
from edge.utils.malloc import trim_heap
from edge.video.camera_stream import CameraStream
from edge.video.clock import compute_reference_delay, is_majority_plausible
from edge.video.codecs import CodecFactory, SoftwareCodec
from edge.video.connection import AvailableFrames
from edge.video.frame_rates import LOW_FRAME_RATE_REASON, find_slow_cameras
from edge.video.frame_set import FrameSet
from edge.video.packets import PacketSource
from edge.video.reconnect import LoginBackoff
from edge.video.synchronizer import MAX_SKEW_S, FrameSynchronizer, find_nearest_frame

STARTUP_TIMEOUT_S = 3.0
SHUTDOWN_TIMEOUT_S = 0.3
POLL_INTERVAL_S = 0.02
HEAP_TRIM_INTERVAL_S = 20.0


class CameraGroup:
    """Context manager that runs one `CameraStream` per camera, and synchronizes their frames.

    All timestamps are on the monotonic clock, so steps of the wall clock have no effect. The methods that query the
    streams raise FewviewError if a worker thread has died.

    Args:
        sources: The packet source of each camera, by camera id.
        preprocessors: The preprocessor of each camera.
        deadline_s: The maximum age of a requested frame. Required for `get_frame_set_at`.
        codec_factories: The codec factory of each camera. By default, all cameras are decoded in software.
        login_backoffs: The login backoff of each camera, for a caller that opens the same cameras repeatedly.
    """

    def __init__(
        self,
        sources: Mapping[str, PacketSource],
        preprocessors: Mapping[str, Preprocessor],
        deadline_s: float | None = None,
        codec_factories: Mapping[str, CodecFactory] | None = None,
        login_backoffs: Mapping[str, LoginBackoff] | None = None,
    ) -> None:
        self._deadline_s = deadline_s
        self._change_event = threading.Event()
        self._synchronizer = FrameSynchronizer()
        self._next_heap_trim_s = 0.0
        self.streams = {
            camera_id: CameraStream(
                camera_id,
                source,
                preprocessors[camera_id],
                create_codec=codec_factories[camera_id] if codec_factories else SoftwareCodec,
                on_change=self._change_event.set,
                deadline_s=deadline_s,
                login_backoff=login_backoffs[camera_id] if login_backoffs else None,
            )
            for camera_id, source in sources.items()
        }
        self._threads = [thread for stream in self.streams.values() for thread in stream.threads]

    def __enter__(self) -> "CameraGroup":
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        for stream in self.streams.values():
            stream.stop()
        # A daemon thread that is blocked on an unresponsive camera is abandoned.
        deadline_s = time.monotonic() + SHUTDOWN_TIMEOUT_S
        for thread in self._threads:
            thread.join(max(deadline_s - time.monotonic(), 0))

    def wait_for_start(self) -> None:
        """Wait until every camera is usable or has failed, so that a normal startup is not reported as a fault.

        The wait ends after `STARTUP_TIMEOUT_S` in any case.
        """
        deadline_s = time.monotonic() + STARTUP_TIMEOUT_S
        while time.monotonic() < deadline_s and self._is_any_camera_starting():
            time.sleep(POLL_INTERVAL_S)

    def get_fault_reasons(self) -> dict[str, str | None]:
        """Return, by camera id, the reason why the camera is masked, or None if it is usable."""
        results = self._poll_streams()
        return {camera_id: result if isinstance(result, str) else None for camera_id, result in results.items()}

    def get_frame_counts(self) -> tuple[int, int]:
        """Return the total numbers of decoded frames and of received frames."""
        decoded_count = sum(stream.decoded_count for stream in self.streams.values())
        received_count = sum(stream.received_count for stream in self.streams.values())
        return decoded_count, received_count

    def wait_for_frame_set(self, timeout_s: float) -> FrameSet | None:
        """Return the newest frame set after the previous one, or None if there is none within `timeout_s`."""
        deadline_s = time.monotonic() + timeout_s
        while True:
            self._change_event.clear()
            available = self._get_available_frames()
            capture_times_s = {camera_id: frames.capture_times_s for camera_id, frames in available.items()}
            alignment = self._synchronizer.align_frames(capture_times_s, time.monotonic())
            if alignment is not None:
                break
            if time.monotonic() >= deadline_s:
                return None
            self._change_event.wait(POLL_INTERVAL_S)
        for stream in self.streams.values():
            stream.min_timestamp_s = alignment.timestamp_s - MAX_SKEW_S
        return self._create_frame_set(alignment.timestamp_s, available, alignment.frame_indices)

    def get_frame_set_at(self, timestamp_s: float, timeout_s: float) -> FrameSet | None:
        """Return the frames nearest to the past `timestamp_s`, or None if no camera has one.

        Wait for every usable camera until `timeout_s` after `timestamp_s`, and twice as long while none has a frame.
        """
        while True:
            self._change_event.clear()
            available = self._get_available_frames()
            frame_indices = {}
            has_pending_camera = False
            for camera_id, frames in available.items():
                frame_index = find_nearest_frame(frames.capture_times_s, timestamp_s)
                if frame_index is not None:
                    frame_indices[camera_id] = frame_index
                elif frames.capture_times_s[-1] < timestamp_s:
                    has_pending_camera = True
            max_wait_s = timeout_s if frame_indices else 2 * timeout_s
            if not has_pending_camera or time.monotonic() - timestamp_s > max_wait_s:
                return self._create_frame_set(timestamp_s, available, frame_indices) if frame_indices else None
            self._change_event.wait(POLL_INTERVAL_S)

    def predict_frame_set(self, timestamp_s: float) -> FrameSet:
        """Return a frame set for the future `timestamp_s`, with predicted decoding backlogs and no images."""
        available = self._get_available_frames()

        def predict_backlog_s(camera_id: str) -> float:
            return available[camera_id].predict_backlog_s(timestamp_s)

        return FrameSet(timestamp_s, list(available), lambda camera_id, size: None, predict_backlog_s)

    def prefetch(self, camera_ids: Sequence[str], timestamp_s: float) -> None:
        """Decode `camera_ids` in the background toward `timestamp_s`, and cancel the other cameras' prefetches."""
        for camera_id, stream in self.streams.items():
            if camera_id in camera_ids:
                stream.request_prefetch(timestamp_s)
            else:
                stream.cancel_prefetch()

    def _is_any_camera_starting(self) -> bool:
        return any(
            fault_reason and not self.streams[camera_id].failure_reason
            for camera_id, fault_reason in self.get_fault_reasons().items()
        )

    def _create_frame_set(
        self, timestamp_s: float, available: Mapping[str, AvailableFrames], frame_indices: Mapping[str, int]
    ) -> FrameSet:
        def get_image(camera_id: str, size: Size) -> np.ndarray | None:
            return self.streams[camera_id].get_image(available[camera_id], frame_indices[camera_id], size)

        def get_backlog_s(camera_id: str) -> float:
            return available[camera_id].compute_backlog_s(frame_indices[camera_id])

        return FrameSet(timestamp_s, list(frame_indices), get_image, get_backlog_s)

    def _get_available_frames(self) -> dict[str, AvailableFrames]:
        results = self._poll_streams()
        return {camera_id: result for camera_id, result in results.items() if isinstance(result, AvailableFrames)}

    def _poll_streams(self) -> dict[str, AvailableFrames | str]:
        """Return each camera's available frames or fault reason, and periodically return freed memory to the OS."""
        for thread in self._threads:
            if not thread.is_alive():
                raise FewviewError(f"The thread '{thread.name}' has died; its traceback is above.")
        if time.monotonic() > self._next_heap_trim_s:
            self._next_heap_trim_s = time.monotonic() + HEAP_TRIM_INTERVAL_S
            trim_heap()
        now_s = time.monotonic()
        reported_delays_s = [stream.reported_delay_s for stream in self.streams.values()]
        are_clocks_synchronized = is_majority_plausible(reported_delays_s)
        reference_delay_s = compute_reference_delay(reported_delays_s)
        for stream in self.streams.values():
            stream.reference_delay_s = reference_delay_s
        results = {
            camera_id: stream.get_available_frames(now_s, are_clocks_synchronized)
            for camera_id, stream in self.streams.items()
        }
        timings = {
            camera_id: timing
            for camera_id, result in results.items()
            if isinstance(result, AvailableFrames) and (timing := result.estimate_timing())
        }
        for camera_id in find_slow_cameras(timings, self._deadline_s):
            results[camera_id] = LOW_FRAME_RATE_REASON
        return results
