"""python -m benchmarks.speed.opencv: a conventional OpenCV pipeline, as the baseline for `edge.run`."""

import json
import threading
import time
from typing import NamedTuple

import cv2
import numpy as np
import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion

from edge.cli import ModelOption, RigOption, run_command
from edge.config.camera import CameraConfig
from edge.config.loading import load_detection_rig
from edge.imaging.image_io import Size
from edge.inference.detector import Detector
from edge.inference.model_directory import find_detection_model
from edge.inference.postprocessing import PeakFinder
from edge.runtime.engine_cache import open_engine


class Frame(NamedTuple):
    """A resized RGB image, and its estimated capture time in Unix time."""

    timestamp_s: float
    image: np.ndarray


def main(rig_name: RigOption, model_directory: ModelOption = None) -> None:
    """Read every camera with OpenCV, and run the model on every view."""
    rig = load_detection_rig(rig_name)
    model = find_detection_model(rig, model_directory, simulated=True)
    engine, _ = open_engine(model)
    detector = Detector(engine, model.manifest, rig.calibrations, rig.floor)
    peak_finder = PeakFinder(detector.grid, rig.floor)
    period_s = 1 / rig.rate_hz
    client = paho.Client(CallbackAPIVersion.VERSION2)
    client.connect(rig.mqtt.host, rig.mqtt.port)
    latest_frames: dict[str, Frame] = {}
    for camera in rig.cameras:
        arguments = (camera, detector.input_size, period_s, latest_frames)
        threading.Thread(target=_read_stream, args=arguments, daemon=True).start()

    previous_tick_s = 0.0
    while True:
        if time.time() // period_s == previous_tick_s // period_s:
            time.sleep(period_s - time.time() % period_s)
        now_s = time.time()
        frames = dict(latest_frames)
        if len(frames) == len(rig.cameras):
            detector.begin_tick(now_s - previous_tick_s)
            for camera_id, frame in frames.items():
                detector.add_view(detector.camera_ids.index(camera_id), frame.image)
            positions = peak_finder.find_peaks(detector.finish_tick(), model.manifest.threshold).positions
            message = {
                "time": np.median([frame.timestamp_s for frame in frames.values()]),
                "detections": [{"x": x, "y": y} for x, y in positions],
            }
            client.publish(f"fewview/{rig.name}/detections", json.dumps(message))
        previous_tick_s = now_s


def _read_stream(camera: CameraConfig, size: Size, period_s: float, latest_frames: dict[str, Frame]) -> None:
    """Update `latest_frames` at the lowest cost that OpenCV allows: one conversion and bilinear resize per tick."""
    url = camera.build_stream_url().get_secret_value()
    capture = cv2.VideoCapture(url, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    tick_index = 0.0
    while capture.grab():
        now_s = time.time()
        if now_s // period_s > tick_index:
            tick_index = now_s // period_s
            image = cv2.cvtColor(cv2.resize(capture.retrieve()[1], size), cv2.COLOR_BGR2RGB)
            latest_frames[camera.id] = Frame(now_s - 1 / capture.get(cv2.CAP_PROP_FPS), image)


if __name__ == "__main__":
    run_command(main)
