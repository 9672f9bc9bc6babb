"""Short video clips that are encoded once in memory, and a player that streams them in a loop to an RTSP server."""

import io
import threading
import time
from collections.abc import Iterable, Mapping
from typing import Any

import av
import numpy as np

from testing.servers import ENCODER_OPTIONS, RTP_TIME_BASE

AUDIO_SAMPLE_RATE_HZ = 8000
MJPEG_OPTIONS = {"huffman": "default", "force_duplicated_matrix": "1"}  # the only variant that RTP can carry
DTS_LEAD_FRAME_COUNT = 4  # keeps every decoding timestamp at or before its presentation timestamp, with B-frames too


class Clip:
    """RGB `images`, encoded in memory.

    Args:
        keyframe_interval: The GOP size, in frames.
        options: Encoder options; by default, low-latency settings for `codec`.
        declared_fps: The frame rate in the stream's headers, which need not be the rate at which it is played.
    """

    def __init__(
        self,
        images: Iterable[np.ndarray],
        keyframe_interval: int,
        codec: str = "libx264",
        options: Mapping[str, str] | None = None,
        declared_fps: int = 25,
    ) -> None:
        file = io.BytesIO()
        with av.open(file, "w", "avi" if codec == "mjpeg" else "mpegts") as container:
            encoder_options = dict(options or ENCODER_OPTIONS.get(codec, MJPEG_OPTIONS))
            stream: Any = container.add_stream(codec, rate=declared_fps, options=encoder_options)
            encoder = stream.codec_context
            for frame_index, image in enumerate(images):
                if frame_index == 0:
                    encoder.height, encoder.width = image.shape[:2]
                    encoder.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
                    encoder.gop_size = keyframe_interval
                    encoder.thread_count = 1
                container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
            container.mux(stream.encode())
        self._content = file.getvalue()

    def open(self) -> av.container.InputContainer:
        """Open the encoded clip for reading."""
        return av.open(io.BytesIO(self._content), "r")

    def read_packets(self) -> list[tuple[int, bool, bytes]]:
        """Return (frame index in presentation order, is_keyframe, data) for each packet, in decoding order."""
        with self.open() as container:
            packets = [packet for packet in container.demux(video=0) if packet.size]
        presentation_order = np.argsort([packet.pts or 0 for packet in packets], kind="stable")
        frame_indices = np.argsort(presentation_order).tolist()
        return [
            (frame_index, packet.is_keyframe, bytes(packet))
            for frame_index, packet in zip(frame_indices, packets, strict=True)
        ]


class ClipPlayer:
    """Context manager that publishes `clip` to the RTSP `url` in a loop, from a background thread.

    Frame n has the capture time `start_s + n / fps` on the monotonic clock.

    Args:
        has_audio: If True, add an audio track.
        max_packet_bytes: The maximum size of an RTP packet.

    Attributes:
        clip: May be replaced at any time; the change takes effect at the end of the current repetition.
        frame_step: The number of frame intervals between packets, which divides the frame rate. May be changed at
            any time.
    """

    def __init__(
        self, url: str, clip: Clip, fps: float, start_s: float, has_audio: bool = False, max_packet_bytes: int = 1200
    ) -> None:
        self.clip = clip
        self.frame_step = 1
        self._fps = fps
        self._start_s = start_s
        self._container = av.open(url, "w", "rtsp", {"rtsp_transport": "tcp", "pkt_size": str(max_packet_bytes)})
        self._audio_stream: Any = None
        if has_audio:
            self._audio_stream = self._container.add_stream("pcm_mulaw", AUDIO_SAMPLE_RATE_HZ, layout="mono")
        with clip.open() as source:
            self._video_stream = self._container.add_stream_from_template(source.streams.video[0])
        self._container.start_encoding()
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._stream_clip)

    def __enter__(self) -> "ClipPlayer":
        self._thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stop_event.set()
        self._thread.join()
        self._container.close()

    def _stream_clip(self) -> None:
        decode_index = -1  # continues across repetitions
        while True:
            for packet_index, (frame_index, is_keyframe, data) in enumerate(self.clip.read_packets()):
                decode_index += self.frame_step
                if self._stop_event.wait(self._start_s + decode_index / self._fps - time.monotonic()):
                    return
                presentation_index = decode_index - packet_index + frame_index
                self._send_packet(self._video_stream, data, presentation_index, decode_index, is_keyframe)
                if self._audio_stream:
                    samples = bytes(round(AUDIO_SAMPLE_RATE_HZ / self._fps))
                    self._send_packet(self._audio_stream, samples, decode_index, decode_index, is_keyframe=True)

    def _send_packet(
        self, stream: Any, data: bytes, presentation_index: int, decode_index: int, is_keyframe: bool
    ) -> None:
        packet = av.Packet(data)
        packet.stream = stream
        packet.time_base = RTP_TIME_BASE
        packet.is_keyframe = is_keyframe
        packet.pts = round((presentation_index + DTS_LEAD_FRAME_COUNT) / self._fps / RTP_TIME_BASE)
        packet.dts = round(decode_index / self._fps / RTP_TIME_BASE)
        self._container.mux(packet)
