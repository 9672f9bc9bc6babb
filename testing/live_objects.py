"""Streams rendered objects as the live cameras of the classification rig, and runs `edge.run` on them."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen
from typing import Any

import numpy as np

from edge.config.loading import load_classification_rig
from edge.datasets.object_dataset import UNKNOWN_CLASS, ObjectDataset
from edge.enums import Split
from testing.commands import start_command
from testing.rigs import create_classification_rig, write_rig
from testing.servers import HOST, RtspPublisher, Subscriber, create_mediamtx, create_mosquitto, wait_until

FPS = 10
VIEW_SIZE = (128, 128)
STREAM_SIZES = {"C1": VIEW_SIZE, "C2": VIEW_SIZE, "C3": VIEW_SIZE, "C4": (256, 128)}
DISPLAY_DURATION_S = 0.6
TRIGGER_TOPIC = "fewview/bench/trigger"


class ObjectCameras:
    """Streams the views of one object until `stop`. C4 also shows a brick, outside its crop."""

    def __init__(self, rig: str, dataset_directory: Path, port: int) -> None:
        self.base_url = f"rtsp://{HOST}:{port}"
        dataset = ObjectDataset.from_rig(load_classification_rig(rig), dataset_directory, Split.TEST)
        self._samples = {sample.label: sample for sample in dataset.samples}
        self._label = UNKNOWN_CLASS
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._publish_frames)
        self._thread.start()

    def show_object(self, label: str) -> float:
        """Switch to an object of class `label`, wait `DISPLAY_DURATION_S`, and return the Unix time at half of that."""
        self._label = label
        time.sleep(DISPLAY_DURATION_S)
        return time.time() - DISPLAY_DURATION_S / 2

    def stop(self) -> None:
        """End all streams."""
        self._stop_event.set()
        self._thread.join()

    def _publish_frames(self) -> None:
        publishers = {
            camera_id: RtspPublisher(f"{self.base_url}/{camera_id}", size) for camera_id, size in STREAM_SIZES.items()
        }
        start_s = time.time()
        frame_index = 0
        while not self._stop_event.wait(start_s + frame_index / FPS - time.time()):
            for camera_id, publisher in publishers.items():
                image = self._samples[self._label].get_image(camera_id, VIEW_SIZE)
                if camera_id == "C4":
                    image = np.hstack([self._samples["brick"].get_image(camera_id, VIEW_SIZE), image])
                publisher.send(publisher.encode(image, frame_index / FPS))
            frame_index += 1
        for publisher in publishers.values():
            publisher.close()


@dataclass(frozen=True)
class LiveStation:
    """Cameras and a broker for the classification rig. Commands run in `directory`, with the variables `env`."""

    cameras: ObjectCameras
    subscriber: Subscriber
    env: dict[str, str]
    model: Path
    directory: Path

    @contextmanager
    def start_run(self, *options: object, **rig_overrides: Any) -> Iterator[Popen[str]]:
        """Start `edge.run`, logging to `directory / "log"`, and wait until it is online."""
        rig = write_rig(self.directory / "rig.yaml", create_classification_rig(**rig_overrides))
        arguments = ("--rig", rig, "--model", self.model, *options)
        with (
            (self.directory / "log").open("w") as log,
            start_command("edge.run", *arguments, env=self.env, cwd=self.directory, stderr=log) as process,
        ):
            self.subscriber.wait_for_status("online")
            yield process

    def send_trigger(self, **trigger: Any) -> dict[str, Any]:
        """Publish `trigger` as JSON, and return the response with its `id`."""

        def find_responses() -> list[dict[str, Any]]:
            return [message for message in self.subscriber.get_messages("/classes") if message["id"] == trigger["id"]]

        self.subscriber.publish(TRIGGER_TOPIC, json.dumps(trigger))
        return wait_until(find_responses, f"the response to trigger {trigger['id']!r}")[0]


@contextmanager
def open_live_station(rig: str, dataset_directory: Path, model: Path, directory: Path) -> Iterator[LiveStation]:
    """Start an RTSP server, cameras that show the test split of `dataset_directory`, and a broker."""
    with (
        create_mosquitto(directory) as broker,
        create_mediamtx(directory) as rtsp_server,
        Subscriber(broker.port) as subscriber,
    ):
        cameras = ObjectCameras(rig, dataset_directory, rtsp_server.port)
        env = {"CAMERAS": cameras.base_url, "MQTT_PORT": str(broker.port)}
        try:
            yield LiveStation(cameras, subscriber, env, model, directory)
        finally:
            cameras.stop()
