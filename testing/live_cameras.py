"""Publishes a recording as live RTSP streams."""

import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edge.datasets.recording import read_recording_labels
from edge.imaging.image_io import Size, read_image
from edge.imaging.scaling import resize_image
from testing.assertions import Message, compute_moda
from testing.rigs import IMAGE_SIZE
from testing.servers import HOST, RtspPublisher

CAMERA_IDS = ("C1", "C2", "C3")
FPS = 10
FRAME_COUNT = 60
MIN_LIVE_MODA = 80
B_FRAME_OPTIONS = {
    "preset": "veryfast",
    "x264-params": "bframes=2:b-adapt=0:rc-lookahead=0:sync-lookahead=0:scenecut=0",
}


class LiveRecording:
    """Streams the first `FRAME_COUNT` frames of a recording forwards and backwards until the context exits.

    Attributes:
        sizes: The frame size of each camera. Changing an entry reconnects the camera; removing it disconnects it.
        stalled_camera_ids: Cameras that stay connected but send no packets.
    """

    def __init__(self, recording_directory: Path, port: int, **encoder_options: Any) -> None:
        self.base_url = f"rtsp://{HOST}:{port}"
        self.sizes: dict[str, Size] = dict.fromkeys(CAMERA_IDS, IMAGE_SIZE)
        self.stalled_camera_ids: set[str] = set()
        self._images = {
            camera_id: [read_image(path) for path in sorted((recording_directory / camera_id).iterdir())]
            for camera_id in CAMERA_IDS
        }
        self._labels = read_recording_labels(recording_directory)
        self._encoder_options = encoder_options
        self._stop_event = threading.Event()
        self._start_s = time.time()
        self._thread = threading.Thread(target=self._publish_frames)

    def __enter__(self) -> "LiveRecording":
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop_event.set()
        self._thread.join()

    def get_frame_index(self, sequence_number: int) -> int:
        """Return the recording's frame index for the streams' frame number `sequence_number`."""
        last_index = FRAME_COUNT - 1
        return abs((sequence_number + last_index) % (2 * last_index) - last_index)

    def compute_moda(self, messages: Sequence[Message]) -> float:
        """Return the MODA of detection messages against the labels at their capture times."""
        frame_indices = [self.get_frame_index(round(number)) for number in self._to_sequence_numbers(messages)]
        true_positions = [self._labels[frame_index].positions for frame_index in frame_indices]
        return compute_moda(zip(true_positions, messages, strict=True))

    def compute_time_errors_s(self, messages: Sequence[Message]) -> np.ndarray:
        """Return the distance from each message's `time` to the nearest capture time."""
        numbers = self._to_sequence_numbers(messages)
        return np.abs(numbers - numbers.round()) / FPS

    def _to_sequence_numbers(self, messages: Sequence[Message]) -> np.ndarray:
        return (np.array([message["time"] for message in messages]) - self._start_s) * FPS

    def _publish_frames(self) -> None:
        publishers: dict[tuple[str, Size], RtspPublisher] = {}
        sequence_number = 0
        while not self._stop_event.wait(self._start_s + sequence_number / FPS - time.time()):
            streams = list(self.sizes.items())
            for stream in publishers.keys() - streams:
                publishers.pop(stream).close()
            for camera_id, size in streams:
                if (camera_id, size) not in publishers:
                    url = f"{self.base_url}/{camera_id}"
                    publishers[camera_id, size] = RtspPublisher(url, size, **self._encoder_options)
                if camera_id not in self.stalled_camera_ids:
                    image = resize_image(self._images[camera_id][self.get_frame_index(sequence_number)], size)
                    publisher = publishers[camera_id, size]
                    publisher.send(publisher.encode(image, sequence_number / FPS))
            sequence_number += 1
        for publisher in publishers.values():
            publisher.close()
