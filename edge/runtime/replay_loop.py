"""Runs a selection loop on stored frames."""

import time
from collections.abc import Collection, Iterable

from edge.config.rig import Rig
from edge.outputs.base import Output
from edge.outputs.messages import Envelope
from edge.runtime.camera_status import CameraStatusReporter
from edge.runtime.publishers import ResultPublisher, ResultT
from edge.selection.loop import SelectionLoop
from edge.video.frame_set import FrameSet

MISSING_CAMERA_REASON = "not in the recording"


def run_replay_loop(
    rig: Rig,
    frame_sets: Iterable[tuple[int | str, FrameSet]],
    missing_camera_ids: Collection[str],
    simulated: bool,
    loop: SelectionLoop[ResultT],
    output: Output,
    publisher: ResultPublisher[ResultT],
) -> None:
    """Run and publish one tick per frame set, as fast as possible.

    Args:
        rig: The rig.
        frame_sets: Pairs of an identifier (a frame index or an object name, published as `instant`) and a frame set.
        missing_camera_ids: The cameras of the rig that have no stored frames.
        simulated: Whether to mark the messages as simulated.
        loop: The selection loop.
        output: Receives the camera status, and is flushed after every tick.
        publisher: Publishes the results.
    """
    stream_fault_reasons = {
        camera_id: MISSING_CAMERA_REASON if camera_id in missing_camera_ids else None for camera_id in rig.camera_ids
    }
    status_reporter = CameraStatusReporter(output, loop)
    status_reporter.update(stream_fault_reasons)
    for sequence_number, (frame_set_id, frame_set) in enumerate(frame_sets):
        started_at_s = time.perf_counter()
        result = loop.run_tick(frame_set)
        status_reporter.update(stream_fault_reasons)
        if result:
            latency_s = time.perf_counter() - started_at_s
            envelope = Envelope.create(
                rig.name, sequence_number, frame_set.timestamp_s, latency_s, simulated, instant=frame_set_id
            )
            publisher.publish_result(envelope, result, frame_set.timestamp_s)
        else:
            publisher.handle_missing_result(frame_set.timestamp_s)
        output.flush()
