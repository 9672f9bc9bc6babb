"""python -m benchmarks.subscriber: end-to-end accuracy, from RTSP streams through `edge.run` to an MQTT subscriber."""

import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from benchmarks.options import DEFAULT_WORK_DIRECTORY
from edge.cli import run_command
from edge.config.loading import load_detection_rig
from edge.imaging.image_io import Size
from testing.commands import start_command
from testing.servers import HOST, RtspPublisher, Subscriber, create_mediamtx, create_mosquitto
from trainer.detection.dataset import DatasetSplit, LabeledSequence
from trainer.detection.metrics import DetectionMetrics

TERRACE_IMAGE_SIZE = (360, 288)
MATCH_TOLERANCE_S = 0.05
BLANK_INTERVAL_S = 0.2
TRAILING_BLANK_COUNT = 5
STARTUP_TIMEOUT_S = 60


@dataclass(frozen=True)
class SubscriberResult:
    """The accuracy of the received messages. A frame without a message counts as one without detections."""

    metrics: DetectionMetrics
    unmatched_frame_count: int
    max_time_error_ms: float  # among the matched frames


def main(
    data_directory: Annotated[Path, typer.Option("--data", help="The directory with terrace/.")],
    model_directory: Annotated[Path, typer.Option("--model", help="An exported model.")] = (
        DEFAULT_WORK_DIRECTORY / "terrace-0"
    ),
) -> None:
    """Stream Terrace's test split as H.264 over RTSP, and evaluate the messages that an MQTT subscriber receives."""
    recording_directory = data_directory / "terrace" / "test"
    result = evaluate_at_subscriber("terrace.yaml", recording_directory, model_directory, TERRACE_IMAGE_SIZE)
    print(
        f"At the MQTT subscriber, two views: MODA {result.metrics.moda:.1f}; {result.unmatched_frame_count} of "
        f"{result.metrics.frame_count} frames without a message; "
        f"capture timestamps within {result.max_time_error_ms:.0f} ms."
    )


def evaluate_at_subscriber(
    rig_name: str, recording_directory: Path, model_directory: Path, image_size: Size
) -> SubscriberResult:
    """Run `edge.run` on the recording, streamed once in real time through MediaMTX, with a Mosquitto broker."""
    sequence = LabeledSequence.open(recording_directory, load_detection_rig(rig_name), DatasetSplit.ALL)
    with tempfile.TemporaryDirectory() as temporary_directory, ExitStack() as stack:
        rtsp_server = stack.enter_context(create_mediamtx(Path(temporary_directory)))
        broker = stack.enter_context(create_mosquitto(Path(temporary_directory)))
        subscriber = stack.enter_context(Subscriber(broker.port))
        base_url = f"rtsp://{HOST}:{rtsp_server.port}"
        publishers = {
            camera_id: stack.enter_context(closing(RtspPublisher(f"{base_url}/{camera_id}", image_size)))
            for camera_id in sequence.recording.readers
        }
        env = {"CAMERAS": base_url, "MQTT_HOST": HOST, "MQTT_PORT": str(broker.port)}
        stack.enter_context(start_command("edge.run", "--rig", rig_name, "--model", model_directory, env=env))
        send_times_s = _stream_sequence(sequence, publishers, image_size, subscriber)
        messages = subscriber.get_messages()
    return _score_messages(sequence, messages, send_times_s)


def _stream_sequence(
    sequence: LabeledSequence, publishers: Mapping[str, RtspPublisher], image_size: Size, subscriber: Subscriber
) -> dict[int, float]:
    """Send gray frames until the rig is online, then the sequence, then gray frames that flush the decoders.

    Returns:
        The scheduled Unix time of each frame index.
    """
    blank_images = dict.fromkeys(publishers, np.full((*image_size[::-1], 3), 128, np.uint8))
    start_s = time.time()

    def send_images(images: Mapping[str, np.ndarray], offset_s: float) -> None:
        packets = {camera_id: publishers[camera_id].encode(image, offset_s) for camera_id, image in images.items()}
        time.sleep(max(start_s + offset_s - time.time(), 0))
        for camera_id, publisher in publishers.items():
            publisher.send(packets[camera_id])

    startup_s = 0.0
    while "online" not in subscriber.get_payloads("/status"):
        if startup_s > STARTUP_TIMEOUT_S:
            raise TimeoutError(f"edge.run did not publish the status `online` within {STARTUP_TIMEOUT_S} s")
        send_images(blank_images, startup_s)
        startup_s += BLANK_INTERVAL_S

    frame_indices = sequence.frame_indices.tolist()
    offsets_s = {index: startup_s + (index - frame_indices[0]) / sequence.fps for index in frame_indices}
    readers = sequence.recording.readers
    for frame_index, offset_s in offsets_s.items():
        images = {camera_id: readers[camera_id].read_frame(frame_index, image_size) for camera_id in publishers}
        send_images(images, offset_s)
    for step in range(1, TRAILING_BLANK_COUNT + 1):
        send_images(blank_images, offsets_s[frame_indices[-1]] + step * BLANK_INTERVAL_S)
    return {frame_index: start_s + offset_s for frame_index, offset_s in offsets_s.items()}


def _score_messages(
    sequence: LabeledSequence, messages: Sequence[Any], send_times_s: Mapping[int, float]
) -> SubscriberResult:
    metrics = DetectionMetrics()
    matched_errors_s = []
    for frame_index, true_positions in sequence.positions.items():
        errors_s = [abs(message["time"] - send_times_s[frame_index]) for message in messages]
        nearest_index = int(np.argmin(errors_s))
        positions = []
        if errors_s[nearest_index] <= MATCH_TOLERANCE_S:
            matched_errors_s.append(errors_s[nearest_index])
            positions = [(person["x"], person["y"]) for person in messages[nearest_index]["detections"]]
        metrics.update(true_positions, np.array(positions))
    unmatched_count = len(sequence.positions) - len(matched_errors_s)
    return SubscriberResult(metrics, unmatched_count, 1000 * max(matched_errors_s, default=0))


if __name__ == "__main__":
    run_command(main)
