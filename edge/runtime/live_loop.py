"""Runs a selection loop continuously on live cameras."""

import time

from edge.config.rig import ClassificationRig, DetectionRig
from edge.outputs.base import Output
from edge.runtime.camera_status import CameraStatusReporter
from edge.runtime.cameras import iter_frame_sets, log_frame_statistics, open_cameras
from edge.runtime.publishers import ResultPublisher, ResultT, create_live_envelope
from edge.selection.loop import SelectionLoop
from edge.video.camera_group import CameraGroup
from edge.web.dashboard_state import DashboardState


def run_live_loop(
    rig: DetectionRig | ClassificationRig,
    loop: SelectionLoop[ResultT],
    output: Output,
    publisher: ResultPublisher[ResultT],
    dashboard: DashboardState | None,
) -> None:
    """Run and publish up to `rig.rate_hz` ticks per second until interrupted. Slow ticks skip frames."""
    with open_cameras(rig, input_size=loop.input_size) as cameras:
        status_reporter = CameraStatusReporter(output, loop)
        status_reporter.update(cameras.get_fault_reasons())
        tick_count = 0
        view_count = 0
        try:
            for frame_set in iter_frame_sets(cameras, rig.rate_hz):
                result = loop.run_tick(frame_set) if frame_set else None
                status_reporter.update(cameras.get_fault_reasons())
                if frame_set and result:
                    envelope = create_live_envelope(rig, tick_count, frame_set.timestamp_s)
                    publisher.publish_result(envelope, result, frame_set.timestamp_s)
                    _prefetch_views(cameras, loop, frame_set.timestamp_s + 1 / rig.rate_hz)
                    tick_count += 1
                    view_count += len(result.camera_ids)
                else:
                    publisher.handle_missing_result(time.monotonic())
                output.flush()
                if dashboard:
                    dashboard.update(cameras, frame_set)
        finally:
            log_frame_statistics(cameras, view_count, tick_count)


def _prefetch_views(cameras: CameraGroup, loop: SelectionLoop, timestamp_s: float) -> None:
    """Start decoding the cameras that the tick at `timestamp_s` is predicted to select."""
    predicted_frame_set = cameras.predict_frame_set(timestamp_s)
    cameras.prefetch(loop.predict_next_cameras(predicted_frame_set), predicted_frame_set.timestamp_s)
