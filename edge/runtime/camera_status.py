"""Logs and publishes changes in the status of the cameras."""

import logging
from collections.abc import Mapping

from edge.outputs.base import Output
from edge.selection.loop import SelectionLoop

logger = logging.getLogger(__name__)


class CameraStatusReporter:
    """Merges stream faults with the image faults that `loop` detects, and reports every change to `output`."""

    def __init__(self, output: Output, loop: SelectionLoop) -> None:
        self._output = output
        self._loop = loop
        self._reported_reasons: Mapping[str, str | None] = {}

    def update(self, stream_fault_reasons: Mapping[str, str | None]) -> None:
        """Report the status if it has changed. A camera's stream fault takes precedence over its image fault."""
        fault_reasons = {
            camera_id: reason or self._loop.fault_reasons.get(camera_id)
            for camera_id, reason in stream_fault_reasons.items()
        }
        if fault_reasons == self._reported_reasons:
            return
        for camera_id, reason in fault_reasons.items():
            previous_reason = self._reported_reasons.get(camera_id)
            if reason and reason != previous_reason:
                logger.warning("Camera %s is masked: %s.", camera_id, reason)
            elif previous_reason and not reason:
                logger.info("Camera %s is online.", camera_id)
        self._output.publish_camera_status(fault_reasons)
        self._reported_reasons = fault_reasons
