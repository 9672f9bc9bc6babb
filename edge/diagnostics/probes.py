"""Concurrent, time-limited probes of camera streams and of the MQTT broker."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from edge.config.mqtt import MqttConfig
from edge.config.rig import Rig
from edge.diagnostics.broker_probe import BrokerProbe
from edge.imaging.scaling import FrameScaler
from edge.runtime.cameras import open_sources
from edge.video.clock import ClockState, StreamClock
from edge.video.codecs import SoftwareCodec
from edge.video.lazy_decoder import LazyDecoder
from edge.video.packets import Packet, PacketBuffer, PacketSource
from edge.video.sources import READ_TIMEOUT_S, SourceError, SourceFault

MAX_DURATION_FACTOR = 3  # a probe is extended up to this multiple of its duration to receive a second keyframe

# Limits on the packets that are decoded to measure the decoding cost.
MAX_SAMPLE_PACKET_COUNT = 50
MAX_SAMPLE_BYTES = 50_000_000

MIN_TIME_SPAN_S = 1e-3  # prevents a division by zero in the frame rate


@dataclass(frozen=True)
class StreamInfo:
    """Measured properties of a camera's stream.

    Attributes:
        image: One decoded RGB frame, at its native size.
        keyframe_interval_s: The longest interval between keyframes; None if only one keyframe arrived.
        decode_cores: CPU cores required to decode every frame.
        reorder_depth: Output delay in frames, caused by B-frames.
    """

    codec: str
    image: np.ndarray
    fps: float
    keyframe_interval_s: float | None
    decode_cores: float
    reorder_depth: int
    clock_state: ClockState


class StreamProbe:
    """Collects one camera's packets, and then measures its stream."""

    def __init__(self) -> None:
        self._error: SourceError | None = None
        self._clock = StreamClock()
        self._pts_s: list[float] = []
        self._keyframe_pts_s: list[float] = []
        self._sample_packets: list[Packet] = []  # consecutive, from the first keyframe

    def collect_packets(self, source: PacketSource, duration_s: float) -> None:
        """Read `source` for `duration_s` from its first packet, or longer until a second keyframe has arrived."""
        first_arrival_s = math.inf
        try:
            with closing(source(READ_TIMEOUT_S)) as packets:
                for packet in packets:
                    self._record_packet(packet)
                    first_arrival_s = min(first_arrival_s, time.monotonic())
                    max_duration_s = duration_s if len(self._keyframe_pts_s) > 1 else duration_s * MAX_DURATION_FACTOR
                    if time.monotonic() - first_arrival_s > max_duration_s:
                        return
        except SourceError as error:
            self._error = error

    def measure_stream(self) -> StreamInfo | SourceError:
        """Decode the sampled packets, and return the stream's properties or its fault.

        Call this after all probes have finished collecting, so that decoding cannot delay their packets.
        """
        if self._error:
            return self._error
        if not self._pts_s:
            return SourceError("timed out waiting for the first packet", SourceFault.UNREACHABLE)
        if not self._sample_packets or np.ptp(self._pts_s) == 0:
            return SourceError("received no keyframe, or only one frame", SourceFault.NO_VIDEO)

        stream_format = self._sample_packets[0].format
        packet_buffer = PacketBuffer()
        decoder = LazyDecoder(SoftwareCodec(stream_format), packet_buffer)
        frame = None
        for packet in self._sample_packets:
            packet_buffer.add_packet(packet)
            if decodable_pts_s := packet_buffer.get_decodable_pts(decoder.codec.reorder_depth):
                frame = decoder.decode_frame(decodable_pts_s[-1]) or frame
        if frame is None:
            return SourceError(f"the {stream_format.codec} packets cannot be decoded", SourceFault.NO_VIDEO)

        # Skip the first quarter: a server may start with buffered packets from an old keyframe.
        pts_s = np.sort(self._pts_s)[len(self._pts_s) // 4 :]
        fps = (len(pts_s) - 1) / max(float(np.ptp(pts_s)), MIN_TIME_SPAN_S)
        return StreamInfo(
            codec=stream_format.codec,
            image=FrameScaler()(frame.pixels, frame.native_size),
            fps=fps,
            keyframe_interval_s=float(np.diff(self._keyframe_pts_s).max()) if len(self._keyframe_pts_s) > 1 else None,
            decode_cores=fps * decoder.codec.decode_time_s / decoder.decoded_count,
            reorder_depth=decoder.codec.reorder_depth,
            clock_state=self._clock.get_state(),
        )

    def _record_packet(self, packet: Packet) -> None:
        self._clock.update(packet, time.monotonic(), time.time())
        self._pts_s.append(packet.pts_s)
        if packet.is_keyframe:
            self._keyframe_pts_s.append(packet.pts_s)
        if not self._keyframe_pts_s:
            return
        first_keyframe = self._sample_packets[0] if self._sample_packets else packet
        if len(self._sample_packets) < min(MAX_SAMPLE_PACKET_COUNT, MAX_SAMPLE_BYTES / len(first_keyframe.data)):
            self._sample_packets.append(packet)


def run_probes(
    sources: Mapping[str, PacketSource], broker: MqttConfig | None, duration_s: float, rig_name: str = ""
) -> tuple[dict[str, StreamInfo | SourceError], str | None]:
    """Probe `broker`, if given, on a topic of the rig `rig_name`, and every source for `duration_s`, concurrently.

    Returns:
        Each camera's stream properties or fault, and the broker's error as a predicate ("is unreachable ...") or None.
    """
    probes = {camera_id: StreamProbe() for camera_id in sources}
    threads = [
        _start_thread(probes[camera_id].collect_packets, source, duration_s) for camera_id, source in sources.items()
    ]
    broker_results: list[str | None] = []
    if broker:
        broker_probe = BrokerProbe(broker, rig_name)
        threads.append(_start_thread(lambda: broker_results.append(broker_probe.find_fault())))
    deadline_s = time.monotonic() + MAX_DURATION_FACTOR * duration_s + 2 * READ_TIMEOUT_S
    for thread in threads:  # a thread that is still blocked at the deadline, as in a DNS lookup, is abandoned
        thread.join(max(deadline_s - time.monotonic(), 0))
    broker_error = None
    if broker:
        broker_error = broker_results[0] if broker_results else "did not respond; check mqtt.host and mqtt.port"
    return {camera_id: probe.measure_stream() for camera_id, probe in probes.items()}, broker_error


def get_probe_images(probe_results: Mapping[str, StreamInfo | SourceError]) -> dict[str, np.ndarray]:
    """Return the image of each camera that has no fault, by camera id."""
    return {camera_id: result.image for camera_id, result in probe_results.items() if isinstance(result, StreamInfo)}


def capture_images(rig: Rig, duration_s: float) -> dict[str, np.ndarray]:
    """Probe the cameras of `rig` for `duration_s`, and return one image of each that has no fault, by camera id."""
    with open_sources(rig) as sources:
        probe_results, _ = run_probes(sources, None, duration_s)
    return get_probe_images(probe_results)


def _start_thread(target: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread
