"""Camera and network faults, injected around a real RTSP server. Every frame used must be intact and on time."""

import functools
import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import av
import numpy as np
import pytest

from edge.config.camera import CameraConfig
from edge.imaging.preprocessing import Preprocessor
from edge.imaging.scaling import FrameScaler
from edge.video import camera_stream, reconnect
from edge.video.camera_group import CameraGroup
from edge.video.hardware_decoder import create_codec_factory
from edge.video.sources import read_camera_packets
from testing.clips import ClipPlayer
from testing.fault_injection import FaultConfig, FaultInjectionProxy
from testing.servers import HOST, create_mediamtx, wait_until
from testing.synthetic_video import CLIP_SIZE, FPS, X264_B_FRAME_PARAMS, create_noise_clip

YEAR_S = 3.2e7
MAX_TIMING_ERROR_S = 0.2
SENDER_REPORT_FAULT = "late according to RTCP sender reports"


@functools.cache
def index_frames(clip):
    """Return the index of each of the clip's intact frames, by the bytes of its RGB image."""
    with clip.open() as container:
        frames = enumerate(container.decode(video=0))
        return {FrameScaler()(frame, (frame.width, frame.height)).tobytes(): index for index, frame in frames}


publishes_through_proxy = pytest.mark.skipif(
    av.__version__.startswith("17."), reason="PyAV 17 holds the GIL while it starts publishing, which blocks the proxy"
)


class ProxiedCameras:
    """A camera group that reads each of `clips` from an RTSP server through its own fault injection proxy.

    The proxy supports only TCP, so with the UDP transport it is between the player and the server.
    """

    def __init__(
        self, stack, server_port, clips, faults=(), fps=(), transport="tcp", decoder_name="software", **player_options
    ):
        self.proxies = {}
        self.players = {}
        self.frame_indices = {camera_id: index_frames(clip) for camera_id, clip in clips.items()}
        self._fps = dict.fromkeys(clips, FPS) | dict(fps)
        self._start_s = time.monotonic() + 0.1
        sources = {}
        codec_factories = {}
        for camera_id, clip in clips.items():
            proxy = stack.enter_context(FaultInjectionProxy(server_port))
            proxy.faults = dict(faults).get(camera_id, FaultConfig())
            server_url = f"rtsp://{HOST}:{server_port}/{camera_id}"
            proxy_url = f"rtsp://{HOST}:{proxy.port}/{camera_id}"
            publish_url, read_url = (proxy_url, server_url) if transport == "udp" else (server_url, proxy_url)
            player = ClipPlayer(publish_url, clip, self._fps[camera_id], self._start_s, **player_options)
            self.proxies[camera_id] = proxy
            self.players[camera_id] = stack.enter_context(player)
            camera = CameraConfig(id=camera_id, url=read_url, transport=transport)
            sources[camera_id] = functools.partial(read_camera_packets, camera)
            codec_factories[camera_id] = create_codec_factory(decoder_name, camera_id, lambda native_size: native_size)
        preprocessors = dict.fromkeys(clips, Preprocessor())
        self.group = stack.enter_context(CameraGroup(sources, preprocessors, codec_factories=codec_factories))

    def get_fault_reason(self, camera_id):
        return self.group.get_fault_reasons()[camera_id] or ""

    def get_connection(self, camera_id):
        return self.group.streams[camera_id].get_available_frames(time.monotonic()).connection

    def wait_until_usable(self):
        wait_until(lambda: not any(self.group.get_fault_reasons().values()), f"{list(self.proxies)} to be usable")

    def wait_for_fault(self, camera_id, text):
        wait_until(lambda: text in self.get_fault_reason(camera_id), f"the fault '{text}' of {camera_id}")

    def run_ticks(self, tick_count):
        """Decode and verify every image of `tick_count` frame sets. Return each tick's set of camera ids."""
        return [self._run_tick() for _ in range(tick_count)]

    def run_until(self, condition, description):
        """Run verified ticks until `condition`, which is called with a tick's set of camera ids, is true."""
        wait_until(lambda: condition(self._run_tick()), description)

    def run_until_used(self, camera_id):
        self.run_until(lambda camera_ids: camera_id in camera_ids, f"a tick that uses {camera_id}")

    def _run_tick(self):
        frame_set = wait_until(lambda: self.group.wait_for_frame_set(0.2), f"a frame set of {list(self.proxies)}")
        used_camera_ids = set()
        for camera_id in frame_set.camera_ids:
            image = frame_set.get_image(camera_id, CLIP_SIZE)
            if image is not None:
                self._verify_image(camera_id, image, frame_set.timestamp_s)
                used_camera_ids.add(camera_id)
        return used_camera_ids

    def _verify_image(self, camera_id, image, timestamp_s):
        frame_indices = self.frame_indices[camera_id]
        frame_index = frame_indices.get(image.tobytes())
        assert frame_index is not None, f"corrupt frame from {camera_id}"
        clip_duration_s = (max(frame_indices.values()) + 1) / self._fps[camera_id]
        error_s = math.remainder(timestamp_s - self._start_s - frame_index / self._fps[camera_id], clip_duration_s)
        assert abs(error_s) < MAX_TIMING_ERROR_S, f"mistimed frame from {camera_id}"


@pytest.fixture
def start_cameras(tmp_path):
    """A factory of `ProxiedCameras` that share one RTSP server."""
    with ExitStack() as stack:
        server = stack.enter_context(create_mediamtx(tmp_path, udp=True))
        yield functools.partial(ProxiedCameras, stack, server.port)


@pytest.fixture
def short_timeouts(monkeypatch):
    """Scale down the timeouts that a test must wait for."""
    monkeypatch.setattr(reconnect, "SHORT_OPEN_TIMEOUT_S", 1)
    monkeypatch.setattr(reconnect, "MAX_RETRY_DELAY_S", 0.5)
    monkeypatch.setattr(camera_stream, "LATENCY_TIMEOUT_S", 0.5)


def create_clip_pair(**faulty_clip_options):
    return {"healthy": create_noise_clip(), "faulty": create_noise_clip(**faulty_clip_options)}


def drop_packets_and_verify(cameras, camera_id):
    rng = np.random.default_rng(0)
    faults = cameras.proxies[camera_id].faults
    cameras.wait_until_usable()
    for _ in range(5):
        cameras.run_ticks(int(rng.integers(1, 8)))
        faults.drop_count = int(rng.choice([1, 1, 2, 9]))
        cameras.run_ticks(6)
    cameras.run_until_used(camera_id)
    assert faults.drop_count == 0, camera_id


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({}, id="tcp"),
        pytest.param({"transport": "udp"}, id="udp", marks=publishes_through_proxy),
        # The server repacketizes large packets, and so renumbers them, which hides a loss from RTP.
        pytest.param({"transport": "udp", "max_packet_bytes": 1472}, id="relay", marks=publishes_through_proxy),
        pytest.param({"decoder_name": "gstreamer"}, id="gstreamer", marks=pytest.mark.gstreamer),
    ],
)
def test_packet_loss_never_produces_a_corrupt_frame(start_cameras, options):
    clips = {
        "h264": create_noise_clip(),
        "h265": create_noise_clip(codec="libx265"),
        "b-frames": create_noise_clip(x264_params=X264_B_FRAME_PARAMS),
        "slices": create_noise_clip(x264_params="bframes=0:scenecut=0:slices=4"),
        "mjpeg": create_noise_clip(codec="mjpeg"),
    }
    # Each encoding has its own camera group and tick thread, so that their real-time waits overlap.
    groups = [start_cameras({camera_id: clip}, **options) for camera_id, clip in clips.items()]
    with ThreadPoolExecutor(len(clips)) as executor:
        list(executor.map(drop_packets_and_verify, groups, clips))


def test_corrupt_packet_masks_the_camera_until_its_next_keyframe(start_cameras):
    cameras = start_cameras(create_clip_pair(keyframe_interval=50))
    cameras.wait_until_usable()
    cameras.proxies["faulty"].faults.corrupt_count = 3
    cameras.run_until(lambda _: "damaged" in cameras.get_fault_reason("faulty"), "the camera to be masked")
    cameras.run_until_used("faulty")


def test_audio_tracks_mixed_frame_rates_and_wrong_declared_rates_are_supported(start_cameras):
    clips = {
        "default": create_noise_clip(),
        "slow": create_noise_clip(frame_count=30, declared_fps=60),
        "fast": create_noise_clip(declared_fps=5),
    }
    cameras = start_cameras(clips, fps={"slow": 8, "fast": 30}, has_audio=True)
    cameras.wait_until_usable()
    ticks = cameras.run_ticks(30)
    assert ticks.count(set(clips)) > 5
    assert sum({"default", "fast"} <= camera_ids for camera_ids in ticks) > 20


def test_camera_at_2_fps_is_masked_while_a_faster_one_is_usable(start_cameras):
    cameras = start_cameras(create_clip_pair(keyframe_interval=1, frame_count=10), fps={"faulty": 2})
    cameras.wait_for_fault("faulty", "frame rate is too low")
    assert cameras.run_ticks(5) == [{"healthy"}] * 5
    cameras.proxies["healthy"].faults.is_down = True
    cameras.run_until_used("faulty")


@pytest.mark.usefixtures("short_timeouts")
@pytest.mark.parametrize("fault_name", ["is_down", "is_unresponsive", "is_video_blocked"])
def test_camera_that_fails_at_startup_or_later_is_used_after_it_recovers(start_cameras, fault_name):
    cameras = start_cameras(create_clip_pair(), faults={"faulty": FaultConfig(**{fault_name: True})})
    proxy = cameras.proxies["faulty"]
    stream = cameras.group.streams["faulty"]
    cameras.run_until(lambda camera_ids: camera_ids == {"healthy"} and stream.failure_reason, "a connection failure")
    assert cameras.run_ticks(25) == [{"healthy"}] * 25
    proxy.faults = FaultConfig()
    cameras.run_until_used("faulty")

    proxy.faults.is_down = True
    cameras.run_until(
        lambda camera_ids: camera_ids == {"healthy"} and cameras.get_fault_reason("faulty"), "the camera to be masked"
    )
    proxy.faults = FaultConfig()
    cameras.run_until_used("faulty")


@pytest.mark.usefixtures("short_timeouts")
def test_camera_that_starts_slowly_on_every_connection_is_opened_with_the_long_timeout(start_cameras):
    cameras = start_cameras(create_clip_pair(), faults={"faulty": FaultConfig(startup_delay_s=2.5)})
    cameras.wait_for_fault("faulty", "timed out waiting for a response or for video")
    cameras.run_until_used("faulty")
    # These ticks outlast a short attempt and its retry delay, which must not replace the connection.
    assert sum("faulty" in camera_ids for camera_ids in cameras.run_ticks(50)) > 40


def test_long_keyframe_interval_does_not_accumulate_a_backlog(start_cameras):
    clip = create_noise_clip(keyframe_interval=750, frame_count=750, size=(64, 48))
    cameras = start_cameras({"C1": clip}, fps={"C1": 150})
    cameras.wait_until_usable()
    connection = cameras.get_connection("C1")
    packet_buffer = connection.packet_buffer

    def has_short_backlog_in_long_gop():
        cameras.group.wait_for_frame_set(1)
        return packet_buffer.packets_since_keyframe > 300 and connection.decoder.count_backlog_packets() < 30

    wait_until(has_short_backlog_in_long_gop, "a backlog below 30 packets, 300 packets after a keyframe")
    assert packet_buffer.get_packet(packet_buffer.end_index - 100) is None


@pytest.mark.parametrize("decoder_name", ["software", pytest.param("gstreamer", marks=pytest.mark.gstreamer)])
def test_frame_size_may_change_within_a_stream(start_cameras, decoder_name):
    larger_clip = create_noise_clip(frame_count=20, size=(320, 192))
    cameras = start_cameras({"C1": create_noise_clip(frame_count=20)}, decoder_name=decoder_name)
    cameras.wait_until_usable()
    cameras.frame_indices["C1"] = cameras.frame_indices["C1"] | index_frames(larger_clip)
    cameras.players["C1"].clip = larger_clip
    stream = cameras.group.streams["C1"]
    target_count = stream.received_count + 40
    cameras.run_until(lambda _: stream.received_count > target_count, "the larger clip to start")
    cameras.frame_indices["C1"] = index_frames(larger_clip)
    wait_until(lambda: cameras.run_ticks(10) == [{"C1"}] * 10, "10 consecutive ticks with the larger frames")


def test_wrong_camera_clocks_and_missing_sender_reports_do_not_affect_synchronization(start_cameras):
    faults = {
        "healthy": FaultConfig(),
        "past": FaultConfig(sender_clock_offset_s=-20 * YEAR_S),
        "future": FaultConfig(sender_clock_offset_s=YEAR_S),
        "no-reports": FaultConfig(has_sender_reports=False),
    }
    cameras = start_cameras(dict.fromkeys(faults, create_noise_clip()), faults=faults)
    cameras.wait_until_usable()
    assert cameras.run_ticks(30).count(set(faults)) > 20


def test_slightly_slow_camera_clocks_do_not_affect_synchronization(start_cameras):
    faults = {
        f"clock{offset_s}": FaultConfig(sender_clock_offset_s=offset_s, extra_report_interval_s=0.3)
        for offset_s in (0, -0.25, -0.45)
    }
    cameras = start_cameras(dict.fromkeys(faults, create_noise_clip()), faults=faults)
    streams = cameras.group.streams.values()
    wait_until(lambda: all(math.isfinite(stream.reported_delay_s) for stream in streams), "sender reports")
    cameras.wait_until_usable()
    assert cameras.run_ticks(15).count(set(faults)) > 10


def test_timestamps_may_jump_and_wrap_around(start_cameras):
    cameras = start_cameras(create_clip_pair())
    cameras.wait_until_usable()
    for jump_s in (20_000, 20_000, 20_000, -0.6, 1.5, -3000):  # RTP timestamps wrap around every 47,722 s
        cameras.run_until_used("faulty")
        cameras.proxies["faulty"].faults.timestamp_offset_s += jump_s
        time.sleep(0.2)
        assert ["healthy" in camera_ids for camera_ids in cameras.run_ticks(15)] == [True] * 15
    cameras.run_until_used("faulty")


@pytest.mark.parametrize("step_s", [-3600, 2])
def test_host_wall_clock_may_step(start_cameras, monkeypatch, step_s):
    cameras = start_cameras(create_clip_pair())
    cameras.wait_until_usable()
    get_unix_time = time.time
    monkeypatch.setattr(time, "time", lambda: get_unix_time() + step_s)
    assert cameras.run_ticks(30).count({"healthy", "faulty"}) > 20


@pytest.mark.usefixtures("short_timeouts")
def test_stream_that_becomes_late_stays_masked_across_reconnections(start_cameras):
    faults = FaultConfig(sender_clock_offset_s=-YEAR_S, extra_report_interval_s=1)
    cameras = start_cameras(create_clip_pair(), faults={"faulty": faults})
    cameras.wait_until_usable()
    clock = cameras.get_connection("faulty").clock
    wait_until(lambda: math.isfinite(clock.get_state().reported_delay_s), "a sender report")
    faults.has_sender_reports = False
    faults.latency_s = 2
    cameras.run_until(lambda _: SENDER_REPORT_FAULT in cameras.get_fault_reason("faulty"), "a late reconnection")
    assert cameras.run_ticks(10) == [{"healthy"}] * 10

    # Only a sender report can show that the latency has ended.
    faults.latency_s = 0
    assert cameras.run_ticks(15) == [{"healthy"}] * 15
    faults.has_sender_reports = True
    cameras.run_until_used("faulty")


def test_stream_that_is_always_late_is_masked_if_the_other_clocks_are_synchronized(start_cameras):
    faults = {camera_id: FaultConfig(extra_report_interval_s=1) for camera_id in ("healthy1", "healthy2", "faulty")}
    faults["faulty"].latency_s = 2
    cameras = start_cameras(dict.fromkeys(faults, create_noise_clip()), faults=faults)
    cameras.wait_for_fault("faulty", SENDER_REPORT_FAULT)
    assert set().union(*cameras.run_ticks(10)) == {"healthy1", "healthy2"}


def test_session_name_need_not_be_utf8(start_cameras):
    cameras = start_cameras({"C1": create_noise_clip()}, faults={"C1": FaultConfig(session_name="大厅".encode("gbk"))})
    cameras.run_until_used("C1")


def test_oversized_frames_are_rejected(start_cameras):
    cameras = start_cameras({"C1": create_noise_clip(frame_count=10, size=(8208, 16))})
    cameras.wait_for_fault("C1", "8208x16 exceeds the limit of 8192")
