"""Random fault injection for the soak test: faults of the network, of the video content and of the broker."""

import itertools
import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from edge.config.rig import DetectionRig
from edge.imaging.scaling import resize_image
from edge.simulation.crowd import get_default_person_count, simulate_crowd
from edge.simulation.person_model import CrowdAnimator
from edge.simulation.renderer import SceneRenderer, compute_image_size
from testing.clips import Clip, ClipPlayer
from testing.fault_injection import FaultConfig, FaultInjectionProxy
from testing.mqtt_proxy import MqttProxy
from testing.servers import Server, Subscriber, wait_until, write_mosquitto_acl

FPS = 25
CLIP_DURATION_S = 4
IMAGE_WIDTH = 960
NORMAL_CLIP = "normal"

FAULT_INTERVAL_RANGE_S = (2, 10)
FAULT_DURATION_RANGE_S = (5, 15)
SLOW_STARTUP_FAULT_DURATION_S = 60
COOLDOWN_S = 30  # the run ends with this long without faults
POLL_INTERVAL_S = 0.1
BROKER_RECOVERY_TIMEOUT_S = 90

LINK_DOWN = "link down"
SLOW_STARTUP = "40 s startup delay"
ALL_LINKS_DOWN = "all links down"
BROKER_STALL = "broker stall"
BROKER_RESTART = "broker restart"
BROKER_LINK_DOWN = "broker link down"
BROKER_ACL_DENIAL = "broker ACL denial"
FROZEN = "frozen"
NO_SIGNAL = "no signal card"
LOW_FRAME_RATE = "2 fps"
ALLOW_ALL_RULE = "readwrite #"
NETWORK_FAULTS: dict[str, dict[str, Any]] = {  # the arguments of `FaultConfig`
    LINK_DOWN: {"is_down": True},
    "unresponsive": {"is_unresponsive": True, "is_video_blocked": True},
    "no video": {"is_video_blocked": True},
    SLOW_STARTUP: {"startup_delay_s": 40},
    "2 s latency": {"latency_s": 2},
    "packet loss": {"drop_count": 3},
    "packet corruption": {"corrupt_count": 3},
    "forward timestamp jump": {"timestamp_offset_s": 20_000},
    "backward timestamp jump": {"timestamp_offset_s": -0.9},
    "clock offset of years": {"sender_clock_offset_s": -3e8},
    "clock 0.35 s slow": {"sender_clock_offset_s": -0.35},
    "no sender reports": {"has_sender_reports": False},
}
ALL_CAMERA_FAULTS = {ALL_LINKS_DOWN: LINK_DOWN, "all frozen": FROZEN, "no signal card on all": NO_SIGNAL}
BROKER_FAULTS = (BROKER_STALL, BROKER_RESTART, BROKER_LINK_DOWN, BROKER_ACL_DENIAL)


class SimulatedCamera(NamedTuple):
    """One camera's stream, and the means to inject faults into it."""

    proxy: FaultInjectionProxy
    player: ClipPlayer
    clips: Mapping[str, Clip]  # by fault name, and `NORMAL_CLIP`


class SimulatedBroker(NamedTuple):
    """Mosquitto, the proxy through which `edge.run` connects to it, and the directory of its ACL file."""

    server: Server
    proxy: MqttProxy
    directory: Path

    def set_acl(self, rule: str) -> None:
        """Replace the ACL of the running broker with `rule`."""
        write_mosquitto_acl(self.directory, rule)
        self.server.reload_config()


class CameraFault(NamedTuple):
    """A fault, and the monotonic time at which it ends or ended."""

    name: str
    end_s: float


def render_clips(rig: DetectionRig) -> dict[str, dict[str, Clip]]:
    """Return each camera's clips: `NORMAL_CLIP`, and one for each fault of the video content."""
    crowd = simulate_crowd(rig.floor, get_default_person_count(rig.floor), FPS, 0)
    animator = CrowdAnimator(FPS)
    geometries = [animator.advance(labels) for labels in itertools.islice(crowd, FPS * CLIP_DURATION_S)]
    clips = {}
    for camera_index, (camera_id, calibration) in enumerate(rig.calibrations.items()):
        width, height = compute_image_size(calibration, IMAGE_WIDTH)
        renderer = SceneRenderer(calibration, (width, height), rig.floor)
        images = [renderer.render(geometry) for geometry in geometries]
        variants = {
            NORMAL_CLIP: images,
            "covered": [np.zeros_like(images[0])] * FPS,
            "half covered": [_cover_left_half(image) for image in images[:FPS]],
            "dim grayscale": [_convert_to_dim_grayscale(image) for image in images[:FPS]],
            FROZEN: [images[0]] * FPS,
            NO_SIGNAL: [_draw_no_signal_card(width, height)] * FPS,
            "displaced": [np.roll(image, width // 20, axis=1) for image in images[:FPS]],
            "resolution change": [resize_image(image, (width // 4 * 2, height // 4 * 2)) for image in images[:FPS]],
            "aspect ratio change": [resize_image(image, (320, 320)) for image in images[:FPS]],
        }
        clips[camera_id] = {name: Clip(variant_images, FPS) for name, variant_images in variants.items()}
        if camera_index == 0:
            looped_images = itertools.islice(itertools.cycle(images), 30 * FPS)
            clips[camera_id]["30 s keyframe interval"] = Clip(looped_images, 30 * FPS)
    camera_ids = list(clips)
    for camera_id, other_id in zip(camera_ids, camera_ids[1:] + camera_ids[:1], strict=True):
        clips[camera_id]["another camera's stream"] = clips[other_id][NORMAL_CLIP]
    return clips


def _cover_left_half(image: np.ndarray) -> np.ndarray:
    covered = image.copy()
    covered[:, : image.shape[1] // 2] = 0
    return covered


def _convert_to_dim_grayscale(image: np.ndarray) -> np.ndarray:
    return np.repeat(0.3 * image.mean(axis=2, keepdims=True), 3, axis=2).astype(np.uint8)


def _draw_no_signal_card(width: int, height: int) -> np.ndarray:
    card = np.full((height, width, 3), (20, 40, 160), np.uint8)
    return cv2.putText(card, "NO SIGNAL", (width // 4, height // 2), cv2.FONT_HERSHEY_SIMPLEX, 3, (255,) * 3, 6)


class FaultScheduler:
    """Injects a random fault every few seconds, and measures how long each camera takes to recover.

    Attributes:
        fault_counts: The number of injections of each fault.
        recovery_times_s: For each fault, the delays from its end to the camera's state `online`.
        broker_stalls_s: The start and end of each broker stall, in Unix time.
        subscriber_outages_s: Likewise for each broker restart, until the subscriber has reconnected.
    """

    def __init__(
        self, cameras: Mapping[str, SimulatedCamera], broker: SimulatedBroker, subscriber: Subscriber, seed: int
    ) -> None:
        self._cameras = cameras
        self._broker = broker
        self._subscriber = subscriber
        self._rng = np.random.default_rng(seed)
        self._active_faults: dict[str, CameraFault] = {}  # by camera id
        self._pending_recoveries: dict[str, CameraFault] = {}
        self.fault_counts: Counter[str] = Counter()
        self.recovery_times_s: dict[str, list[float]] = defaultdict(list)
        self.broker_stalls_s: list[tuple[float, float]] = []
        self.subscriber_outages_s: list[tuple[float, float]] = []

    def inject_faults(self, duration_s: float) -> Iterator[None]:
        """Run for `duration_s`, and yield about every `POLL_INTERVAL_S`."""
        end_s = time.monotonic() + duration_s
        cooldown_start_s = end_s - COOLDOWN_S
        next_fault_s = 0.0
        while (now_s := time.monotonic()) < end_s:
            for camera_id, fault in list(self._active_faults.items()):
                if now_s > min(fault.end_s, cooldown_start_s):
                    self._clear_fault(camera_id, now_s)
            self._record_recoveries(now_s)
            healthy_ids = sorted(self._cameras.keys() - self._active_faults.keys() - self._pending_recoveries.keys())
            if next_fault_s < now_s < cooldown_start_s and healthy_ids:
                self._inject_random_fault(str(self._rng.choice(healthy_ids)))
                next_fault_s = time.monotonic() + self._rng.uniform(*FAULT_INTERVAL_RANGE_S)
            time.sleep(POLL_INTERVAL_S)
            yield

    def is_online(self, camera_id: str) -> bool:
        """Return True if the last state that the subscriber received for `camera_id` is `online`."""
        topic_suffix = f"/cameras/{camera_id}"
        payloads = (payload for topic, payload in reversed(self._subscriber.received) if topic.endswith(topic_suffix))
        return json.loads(next(payloads))["state"] == "online"

    def _clear_fault(self, camera_id: str, now_s: float) -> None:
        camera = self._cameras[camera_id]
        camera.proxy.faults = FaultConfig()
        camera.player.clip = camera.clips[NORMAL_CLIP]
        camera.player.frame_step = 1
        self._pending_recoveries[camera_id] = CameraFault(self._active_faults.pop(camera_id).name, now_s)

    def _record_recoveries(self, now_s: float) -> None:
        for camera_id, fault in list(self._pending_recoveries.items()):
            if self.is_online(camera_id):
                self.recovery_times_s[fault.name].append(now_s - fault.end_s)
                del self._pending_recoveries[camera_id]

    def _inject_random_fault(self, camera_id: str) -> None:
        content_faults = [name for name in self._cameras[camera_id].clips if name != NORMAL_CLIP]
        fault_names = [*NETWORK_FAULTS, *content_faults, LOW_FRAME_RATE, *ALL_CAMERA_FAULTS, *BROKER_FAULTS]
        fault_name = str(self._rng.choice(fault_names))
        is_slow_startup = fault_name == SLOW_STARTUP
        duration_s = SLOW_STARTUP_FAULT_DURATION_S if is_slow_startup else self._rng.uniform(*FAULT_DURATION_RANGE_S)
        self.fault_counts[fault_name] += 1
        if fault_name in BROKER_FAULTS:
            self._inject_broker_fault(fault_name, duration_s)
            return
        for affected_id in self._cameras if fault_name in ALL_CAMERA_FAULTS else [camera_id]:
            self._inject_camera_fault(affected_id, fault_name, duration_s)

    def _inject_camera_fault(self, camera_id: str, fault_name: str, duration_s: float) -> None:
        camera = self._cameras[camera_id]
        self._active_faults[camera_id] = CameraFault(fault_name, time.monotonic() + duration_s)
        self._pending_recoveries.pop(camera_id, None)
        fault_name = ALL_CAMERA_FAULTS.get(fault_name, fault_name)
        if fault_name == LOW_FRAME_RATE:
            camera.player.frame_step = FPS // 2
            return
        if fault_name in camera.clips:
            camera.player.clip = camera.clips[fault_name]
            return
        if fault_name == SLOW_STARTUP:  # the delay applies to new connections, so the current one is closed first
            camera.proxy.faults = FaultConfig(is_down=True)
            time.sleep(0.2)
        camera.proxy.faults = FaultConfig(**NETWORK_FAULTS[fault_name])

    def _inject_broker_fault(self, fault_name: str, duration_s: float) -> None:
        """Inject one of `BROKER_FAULTS`, and block until messages arrive again."""
        start_s = time.time()
        server = self._broker.server
        if fault_name == BROKER_STALL:
            server.set_stalled(True)
            time.sleep(duration_s)
            server.set_stalled(False)
            self.broker_stalls_s.append((start_s, time.time()))
        elif fault_name == BROKER_LINK_DOWN:
            self._broker.proxy.set_down(True)
            time.sleep(duration_s)
            self._broker.proxy.set_down(False)
        elif fault_name == BROKER_ACL_DENIAL:
            self._broker.set_acl("read #")
            time.sleep(duration_s)
            self._broker.set_acl(ALLOW_ALL_RULE)
        else:
            server.stop()
            time.sleep(duration_s / 5)
            server.start()
        message_count = len(self._subscriber.received)

        def has_resumed() -> bool:
            may_be_blind = any(fault.name in ALL_CAMERA_FAULTS for fault in self._active_faults.values())
            return len(self._subscriber.received) > message_count or may_be_blind

        wait_until(has_resumed, f"a message after the {fault_name}", BROKER_RECOVERY_TIMEOUT_S)
        if fault_name == BROKER_RESTART:
            self.subscriber_outages_s.append((start_s, time.time()))
        # The recovery time of a camera that came online during the fault is unknown.
        self._pending_recoveries = {
            camera_id: fault for camera_id, fault in self._pending_recoveries.items() if not self.is_online(camera_id)
        }
