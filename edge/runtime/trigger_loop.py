"""Classifies on demand. Every trigger gets exactly one response, even if it is invalid, late or pending at shutdown."""

import dataclasses
import time

from edge.config.rig import ClassificationRig
from edge.datasets.object_dataset import UNKNOWN_CLASS
from edge.outputs.base import Output
from edge.runtime.camera_status import CameraStatusReporter
from edge.runtime.cameras import STATUS_INTERVAL_S, log_frame_statistics, open_cameras
from edge.runtime.publishers import create_live_envelope
from edge.runtime.trigger_queue import LATE_REASON, TriggerQueue, TriggerRequest
from edge.selection.classification_loop import ClassificationLoop, ClassificationResult
from edge.video.camera_group import CameraGroup
from edge.web.dashboard_state import DashboardState

NO_FRAMES_REASON = "no frames"
STOPPED_REASON = "stopped"
EMPTY_RESULT = ClassificationResult([], UNKNOWN_CLASS, [])
PREVIEW_AGE_S = 0.4  # The live page shows frames of this age, which every camera has delivered.
FRAME_TIMEOUT_FRACTION = 0.45  # The part of the deadline that is spent waiting for a slow camera's frame.


class _ResponsePublisher:
    """Publishes responses reliably, with consecutive sequence numbers."""

    def __init__(self, rig: ClassificationRig, output: Output) -> None:
        self._rig = rig
        self._output = output
        self.response_count = 0

    def publish_response(self, request: TriggerRequest, result: ClassificationResult, reason: str | None) -> None:
        message = create_live_envelope(self._rig, self.response_count, request.timestamp_s).with_classes(result)
        self._output.publish(message.model_copy(update={"id": request.id, "reason": reason}), reliable=True)
        self.response_count += 1

    def reject_request(self, request: TriggerRequest) -> None:
        self.publish_response(request, EMPTY_RESULT, STOPPED_REASON)


def run_trigger_loop(
    rig: ClassificationRig,
    triggers: TriggerQueue,
    loop: ClassificationLoop,
    output: Output,
    dashboard: DashboardState | None,
) -> None:
    """Respond to `triggers` until interrupted, and then reject the remaining ones with the reason `stopped`."""
    deadline_s = triggers.config.deadline_s
    publisher = _ResponsePublisher(rig, output)
    view_count = 0
    active_request = None
    try:
        with open_cameras(rig, deadline_s=deadline_s, input_size=loop.input_size) as cameras:
            status_reporter = CameraStatusReporter(output, loop)
            try:
                while True:
                    status_reporter.update(cameras.get_fault_reasons())
                    active_request = triggers.pop_due_request(STATUS_INTERVAL_S)
                    if active_request:
                        result, reason = _classify_request(active_request, deadline_s, cameras, loop)
                        publisher.publish_response(active_request, result, reason)
                        active_request = None
                        view_count += len(result.camera_ids)
                    output.flush()
                    if dashboard:
                        _update_dashboard(dashboard, cameras)
            finally:
                log_frame_statistics(cameras, view_count, publisher.response_count)
    finally:
        if active_request:
            publisher.reject_request(active_request)
        triggers.close(publisher.reject_request)


def _classify_request(
    request: TriggerRequest, deadline_s: float, cameras: CameraGroup, loop: ClassificationLoop
) -> tuple[ClassificationResult, str | None]:
    """Return the result for `request` and, if classification failed, the reason."""
    expires_at_s = request.timestamp_s + deadline_s
    if request.fault_reason:
        return EMPTY_RESULT, request.fault_reason
    if time.monotonic() > expires_at_s:
        return EMPTY_RESULT, LATE_REASON
    frame_set = cameras.get_frame_set_at(request.timestamp_s, FRAME_TIMEOUT_FRACTION * deadline_s)
    result = loop.run_tick(frame_set) if frame_set else None
    if result is None:
        return EMPTY_RESULT, NO_FRAMES_REASON
    if time.monotonic() > expires_at_s:
        # The label is removed, because an actuator would apply it to a later object.
        return dataclasses.replace(result, label=UNKNOWN_CLASS, matches=None), LATE_REASON
    return result, None


def _update_dashboard(dashboard: DashboardState, cameras: CameraGroup) -> None:
    frame_set = None
    if dashboard.has_image_requests:
        frame_set = cameras.get_frame_set_at(time.monotonic() - PREVIEW_AGE_S, 0)
    dashboard.update(cameras, frame_set)
