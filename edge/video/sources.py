"""Demuxing of packets from an RTSP stream, a video file or a V4L2 capture device."""

import dataclasses
import errno
import logging
import ssl
import struct
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from enum import Enum
from pathlib import Path
from typing import Any

import av

from edge.config.camera import CameraConfig
from edge.geometry.camera_model import MAX_FRAME_SIDE
from edge.video.h264 import FrameGapDetector
from edge.video.packets import Packet, StreamFormat
from edge.video.tls_tunnel import UntrustedCertificateError, open_tls_tunnel

READ_TIMEOUT_S = 5
RTSP_OPTIONS = {
    "allowed_media_types": "video",  # with a second track, FFmpeg shifts the timestamps at the first sender report
    "probesize": "32",  # the session description (SDP) has every parameter that the decoder requires
}
TRANSPORT_OPTIONS = {
    # FFmpeg detects gaps in RTP sequence numbers only if it has a reorder queue. A relay can leave gaps over TCP too.
    "tcp": {"rtsp_transport": "tcp", "reorder_queue_size": "2"},
    "udp": {"rtsp_transport": "udp", "rtsp_flags": "filter_src", "buffer_size": "4194304", "max_delay": "50000"},
}
# The session name may be in any encoding. PyAV 19 and later tolerate that by default, and lack this option.
METADATA_OPTIONS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__ < "19" else {}
LIVE_CONTAINER_FORMATS = ("rtsp", "video4linux2,v4l2")

PACKET_LOSS_LOG_PATTERNS = ("RTP: missed", "bad cseq")  # FFmpeg reports packet loss only in its log
# The lost data belongs to the current packet, or to the next one, whose start made the parser emit the current one.
PACKETS_AFFECTED_BY_LOSS = 2
MISSING_PTS_OFFSET_S = 0.001  # a packet without a timestamp is dated this long before the next packet
TIMEOUT_REASON = "timed out waiting for a response or for video"

LogRecords = list[tuple[int, str, str]]  # (level, logger name, message)


class SourceFault(str, Enum):
    """Category of a `SourceError`. The values appear in the output of `edge.check`."""

    UNREACHABLE = "unreachable"
    UNTRUSTED_CERTIFICATE = "untrusted certificate"
    WRONG_LOGIN = "wrong login"
    WRONG_PATH = "wrong path"
    NO_VIDEO = "no video"


FAULT_BY_ERROR_TYPE = {
    av.error.HTTPUnauthorizedError: SourceFault.WRONG_LOGIN,
    av.error.HTTPForbiddenError: SourceFault.WRONG_LOGIN,
    av.error.HTTPNotFoundError: SourceFault.WRONG_PATH,
    av.error.HTTPBadRequestError: SourceFault.WRONG_PATH,
    av.error.HTTPOtherClientError: SourceFault.WRONG_PATH,
    FileNotFoundError: SourceFault.WRONG_PATH,
    av.error.HTTPServerError: SourceFault.NO_VIDEO,  # for example, PLAY on a stream without a video track
    av.error.InvalidDataError: SourceFault.NO_VIDEO,
}


class SourceError(Exception):
    """A connection failed. The message never includes the URL, which may contain a password."""

    def __init__(self, message: str, fault: SourceFault = SourceFault.NO_VIDEO) -> None:
        super().__init__(message)
        self.fault = fault


class SourceTimeoutError(SourceError):
    """No response or no packet arrived within the timeout."""


def read_camera_packets(camera: CameraConfig, open_timeout_s: float) -> Generator[Packet, None, None]:
    """Open one connection to `camera` and yield its video packets. A file is played once, in real time.

    Raises:
        SourceTimeoutError: Opening took longer than `open_timeout_s`, or a read longer than `READ_TIMEOUT_S`.
        SourceError: The connection failed for another reason.
    """
    start_s = time.monotonic()
    has_opened = False
    try:
        with _capture_ffmpeg_log() as log_records, _open_container(camera, open_timeout_s) as container:
            has_opened = True
            # FFmpeg opens a stream successfully even if it timed out waiting for the first packet.
            if open_timeout_s < min(READ_TIMEOUT_S, time.monotonic() - start_s):
                raise SourceTimeoutError(TIMEOUT_REASON)
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise SourceError("the stream has no decodable video track")
            packets = _demux_packets(container, camera, log_records)
            yield from packets if container.format.name in LIVE_CONTAINER_FORMATS else _throttle_to_real_time(packets)
    except UntrustedCertificateError as error:
        raise SourceError(str(error), SourceFault.UNTRUSTED_CERTIFICATE) from None
    except (av.FFmpegError, OSError) as error:
        has_open_timed_out = not has_opened and time.monotonic() - start_s >= open_timeout_s
        raise _translate_error(error, camera, has_opened, has_open_timed_out) from None


def _translate_error(
    error: av.FFmpegError | OSError, camera: CameraConfig, has_opened: bool, has_open_timed_out: bool
) -> SourceError:
    default_fault = SourceFault.NO_VIDEO if has_opened else SourceFault.UNREACHABLE
    # The elapsed time is checked too: FFmpeg reports invalid data if a server accepts a connection and never responds.
    if isinstance(error, av.error.ExitError) or has_open_timed_out:
        return SourceTimeoutError(TIMEOUT_REASON, default_fault)
    if isinstance(error, ssl.SSLError):
        return SourceError(f"the TLS handshake failed ({error.reason}); TLS 1.2 or later is required", default_fault)
    if error.errno == errno.EPROTONOSUPPORT:
        return SourceError(f"the camera does not support {camera.transport}; change `transport`", default_fault)
    matching_faults = (fault for error_type, fault in FAULT_BY_ERROR_TYPE.items() if isinstance(error, error_type))
    fault = next(matching_faults, default_fault)
    if camera.scheme and not has_opened and isinstance(error, av.error.InvalidDataError):
        return SourceError("the server closed the connection, or is not an RTSP server", fault)
    # The text of an FFmpegError contains the URL.
    fallback_message = type(error).__name__ if isinstance(error, av.FFmpegError) else str(error)
    return SourceError(error.strerror or fallback_message, fault)


def _capture_ffmpeg_log() -> av.logging.Capture:
    """Capture this thread's FFmpeg warnings, and suppress all others: they can contain a URL with its password."""
    libav_logger = logging.getLogger("libav")
    libav_logger.handlers = [logging.NullHandler()]
    libav_logger.propagate = False
    av.logging.set_level(av.logging.WARNING)
    av.logging.set_skip_repeated(False)
    return av.logging.Capture()


@contextmanager
def _open_container(camera: CameraConfig, open_timeout_s: float) -> Iterator[av.container.InputContainer]:
    url = camera.build_stream_url().get_secret_value()
    timeouts_s = (open_timeout_s, READ_TIMEOUT_S)
    if not camera.scheme:
        path = Path(url).expanduser().resolve()
        with av.open(str(path), format="v4l2" if path.is_char_device() else None, timeout=timeouts_s) as container:
            yield container
        return
    is_encrypted = camera.scheme == "rtsps"
    options = RTSP_OPTIONS | TRANSPORT_OPTIONS["tcp" if is_encrypted else camera.transport]
    options["tls_verify"] = str(int(camera.tls.verify))  # applies if the server redirects to an rtsps:// URL
    with ExitStack() as stack:
        if is_encrypted and camera.tls.verify:
            url = stack.enter_context(open_tls_tunnel(url, camera.tls, open_timeout_s))
        yield stack.enter_context(av.open(url, format="rtsp", options=options, timeout=timeouts_s, **METADATA_OPTIONS))


def _read_stream_format(container: av.container.InputContainer) -> StreamFormat:
    codec = container.streams.video[0].codec_context
    if max(codec.width, codec.height) > MAX_FRAME_SIDE:
        raise SourceError(
            f"the frame size {codec.width}x{codec.height} exceeds the limit of {MAX_FRAME_SIDE} pixels per side"
        )
    return StreamFormat(
        codec.name,
        codec.extradata,
        raw_format=(codec.width, codec.height, codec.pix_fmt) if codec.name == "rawvideo" and codec.pix_fmt else None,
        has_parser_delay=container.format.name == "rtsp" and codec.name in ("h264", "hevc"),
    )


def _demux_packets(
    container: av.container.InputContainer, camera: CameraConfig, log_records: LogRecords
) -> Generator[Packet, None, None]:
    """Yield the packets of the first video track, flagging those that packet loss may have damaged."""
    stream_format = _read_stream_format(container)
    gap_detector = None
    if stream_format.has_parser_delay and stream_format.codec == "h264":
        gap_detector = FrameGapDetector(stream_format.extradata or b"")
    packet_without_pts = None
    affected_packet_count = 0
    for av_packet in container.demux(container.streams.video[0]):
        has_loss = any(pattern in message for *_, message in log_records for pattern in PACKET_LOSS_LOG_PATTERNS)
        affected_packet_count = PACKETS_AFFECTED_BY_LOSS if has_loss else max(affected_packet_count - 1, 0)
        log_records.clear()
        if not av_packet.size:
            continue
        sender_unix_s = _read_sender_time(av_packet) if camera.sender_reports else None
        pts_s = float((av_packet.pts or 0) * (av_packet.time_base or 0))
        data = bytes(av_packet)
        follows_gap = gap_detector is not None and gap_detector.detect_gap(data)
        is_damaged = follows_gap or av_packet.is_corrupt or affected_packet_count > 0
        packet = Packet(
            stream_format, data, pts_s, av_packet.is_keyframe, sender_unix_s, is_damaged, camera.synchronized_clock
        )
        if av_packet.pts is None:  # possible for a stream's first packet, which is often the keyframe
            packet_without_pts = packet
            continue
        if packet_without_pts is not None:
            yield dataclasses.replace(packet_without_pts, pts_s=pts_s - MISSING_PTS_OFFSET_S)
            packet_without_pts = None
        yield packet


def _read_sender_time(av_packet: av.Packet) -> float | None:
    """Return the packet's Unix capture time according to RTCP sender reports, if FFmpeg has attached one."""
    if not av_packet.has_sidedata("prft"):
        return None
    # The side data is an AVProducerReferenceTime, whose first field is the Unix time in microseconds.
    (sender_unix_us,) = struct.unpack_from("q", bytes(av_packet.get_sidedata("prft")))
    return sender_unix_us / 1e6


def _throttle_to_real_time(packets: Generator[Packet, None, None]) -> Generator[Packet, None, None]:
    clock_offset_s = None
    for packet in packets:
        if clock_offset_s is None:
            clock_offset_s = time.monotonic() - packet.pts_s
        time.sleep(max(clock_offset_s + packet.pts_s - time.monotonic(), 0))
        yield packet
