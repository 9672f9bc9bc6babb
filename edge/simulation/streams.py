"""Simulated live cameras. They emit H.264 packets, so the whole pipeline after the network layer is exercised."""

import functools
import queue
import threading
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager

from edge.config.rig import DetectionRig
from edge.simulation.crowd import get_default_person_count, simulate_crowd
from edge.simulation.encoder import H264Encoder
from edge.simulation.person_model import CrowdAnimator
from edge.simulation.renderer import SceneRenderer, compute_image_size
from edge.video.packets import Packet, PacketSource

FPS = 10
IMAGE_WIDTH = 640
CROWD_SEED = 2020  # The bundled model was not trained on this seed.


@contextmanager
def open_simulated_sources(rig: DetectionRig) -> Iterator[Mapping[str, PacketSource]]:
    """Run the simulator on a background thread, and yield a packet source per camera id."""
    packet_queues: dict[str, queue.SimpleQueue[Packet | None]] = {
        camera_id: queue.SimpleQueue() for camera_id in rig.camera_ids
    }
    stop_event = threading.Event()

    def run_simulator() -> None:
        try:
            for packets in _generate_packets(rig, stop_event):
                for packet_queue, packet in zip(packet_queues.values(), packets, strict=True):
                    packet_queue.put(packet)
        finally:
            for packet_queue in packet_queues.values():
                packet_queue.put(None)  # End of stream.

    def receive_packets(camera_id: str, open_timeout_s: float) -> Generator[Packet, None, None]:
        yield from iter(packet_queues[camera_id].get, None)

    thread = threading.Thread(target=run_simulator, name="simulator", daemon=True)
    thread.start()
    try:
        yield {camera_id: functools.partial(receive_packets, camera_id) for camera_id in packet_queues}
    finally:
        stop_event.set()
        thread.join()


def _generate_packets(rig: DetectionRig, stop_event: threading.Event) -> Iterator[list[Packet]]:
    """Yield one packet per camera for each frame, in real time. Frames more than one period late are dropped."""
    cameras = []
    for calibration in rig.calibrations.values():
        size = compute_image_size(calibration, IMAGE_WIDTH)
        cameras.append((SceneRenderer(calibration, size, rig.floor), H264Encoder(size, FPS)))
    animator = CrowdAnimator(FPS)
    start_s = time.monotonic()
    crowd = simulate_crowd(rig.floor, get_default_person_count(rig.floor), FPS, CROWD_SEED)
    for frame_index, people in enumerate(crowd):
        geometry = animator.advance(people)
        timestamp_s = frame_index / FPS
        wait_s = start_s + timestamp_s - time.monotonic()
        if stop_event.wait(wait_s):
            return
        if wait_s > -1 / FPS:
            yield [encoder.encode(renderer.render(geometry), timestamp_s) for renderer, encoder in cameras]
