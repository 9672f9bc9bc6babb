"""A camera group's threads, on an in-process source that delivers packets in real time."""

import dataclasses
import itertools
import time

import pytest

from edge.errors import FewviewError
from edge.imaging.preprocessing import Preprocessor
from edge.video import camera_stream
from edge.video.camera_group import CameraGroup
from testing.servers import wait_until
from testing.synthetic_video import FPS, STREAM_FRAME_COUNT, STREAM_GOP_SIZE, encode_stream

PREPROCESSORS = {"C1": Preprocessor()}


def generate_packets(open_timeout_s=None, late_from_index=None):
    """Yield H.264 packets indefinitely. From `late_from_index`, every packet is 1.5 s late."""
    packets = encode_stream("h264").packets[: STREAM_FRAME_COUNT // STREAM_GOP_SIZE * STREAM_GOP_SIZE]
    start_s = time.monotonic()
    for index, packet in enumerate(itertools.cycle(packets)):
        if index == late_from_index:
            start_s += 1.5
        time.sleep(max(start_s + index / FPS - time.monotonic(), 0))
        yield dataclasses.replace(packet, pts_s=index / FPS)


def wait_for_connection(cameras):
    wait_until(lambda: cameras.get_fault_reasons() == {"C1": None}, "the camera to be usable")
    return cameras.streams["C1"].get_available_frames(time.monotonic()).connection


def test_idle_camera_is_received_but_not_decoded_until_it_is_prefetched():
    with CameraGroup({"C1": generate_packets}, PREPROCESSORS) as cameras:
        connection = wait_for_connection(cameras)
        wait_until(lambda: connection.packet_buffer.end_index > STREAM_GOP_SIZE + 5, "the second GOP")
        assert connection.decoder.decoded_count == 1

        def prefetch_and_count():
            cameras.prefetch(["C1"], time.monotonic())
            cameras.wait_for_frame_set(1)
            return connection.decoder.decoded_count

        wait_until(lambda: prefetch_and_count() > 10, "10 prefetched frames")


def test_persistently_late_stream_is_masked_and_reopened(monkeypatch):
    monkeypatch.setattr(camera_stream, "LATENCY_TIMEOUT_S", 0.5)
    connections = iter([generate_packets(late_from_index=20), generate_packets()])
    with CameraGroup({"C1": lambda open_timeout_s: next(connections)}, PREPROCESSORS) as cameras:
        first_connection = wait_for_connection(cameras)
        wait_until(lambda: "late" in (cameras.get_fault_reasons()["C1"] or ""), "the camera to be masked")
        assert wait_for_connection(cameras) is not first_connection
        assert list(connections) == []


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_dead_worker_thread_raises_an_error():
    with (
        CameraGroup({"C1": lambda open_timeout_s: 1 / 0}, PREPROCESSORS) as cameras,
        pytest.raises(FewviewError, match="'camera C1 reader' has died"),
    ):
        cameras.wait_for_frame_set(10)


def test_prefetch_waits_for_a_predicted_keyframe_and_skips_the_packets_before_it():
    with CameraGroup({"C1": generate_packets}, PREPROCESSORS) as cameras:
        connection = wait_for_connection(cameras)
        packet_buffer = connection.packet_buffer
        wait_until(lambda: packet_buffer.end_index > STREAM_GOP_SIZE, "the second keyframe")
        wait_until(lambda: 2 <= packet_buffer.packets_since_keyframe < STREAM_GOP_SIZE / 2, "the first half of a GOP")
        timestamp_s = packet_buffer.next_keyframe_pts_s + connection.clock.get_state().offset_s + 3 / FPS
        assert cameras.predict_frame_set(timestamp_s).get_backlog_s("C1") == pytest.approx(4 / FPS, abs=0.01)

        cameras.prefetch(["C1"], timestamp_s)
        wait_until(lambda: connection.decoder.decoded_count > 4, "4 prefetched frames")
        assert connection.decoder.decoded_count <= packet_buffer.packets_since_keyframe + 2 < STREAM_GOP_SIZE
        assert cameras.wait_for_frame_set(1).get_image("C1", (64, 48)) is not None
