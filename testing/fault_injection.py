"""A loopback TCP proxy for an RTSP server that injects camera and network faults."""

import math
import queue
import re
import socket
import socketserver
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from testing.servers import HOST

RTP_CLOCK_RATE_HZ = 90_000
RTP_TIMESTAMP_MODULUS = 2**32
NTP_UNITS_PER_S = 2**32
NTP_UNIX_EPOCH_S = 2_208_988_800  # 1970 on the NTP clock, which starts in 1900
RTCP_VERSION_BYTE = 0x80
RTCP_SENDER_REPORT_TYPE = 200

# An interleaved frame (RFC 2326, section 10.12) is `$`, a channel and a length, followed by an RTP packet on an even
# channel or an RTCP packet on an odd channel (RFC 3550). The offsets are in bytes from the `$`.
INTERLEAVED_MARKER = b"$"
CHANNEL_OFFSET = 1
RTP_TIMESTAMP_OFFSET = 8
RTCP_TYPE_OFFSET = 5
REPORT_NTP_TIMESTAMP_OFFSET = 12
REPORT_RTP_TIMESTAMP_OFFSET = 20
CORRUPTION_OFFSET = 40  # leaves the headers intact
MIN_CORRUPTED_FRAME_BYTES = 100

SHUTDOWN_POLL_INTERVAL_S = 0.05

SendQueue = queue.SimpleQueue[tuple[float, bytes] | None]  # (monotonic arrival time, message); None ends the queue


@dataclass
class FaultConfig:
    """The faults to inject. By default, there are none.

    Attributes:
        is_down: Close every connection at its next message.
        is_unresponsive: Accept new connections, but never respond on them.
        is_video_blocked: Forward RTSP messages, but no RTP or RTCP packets.
        startup_delay_s: Block RTP and RTCP for this long at the start of each connection.
        latency_s: Delay RTP and RTCP by this long.
        drop_count: Number of upcoming RTP packets to drop; decremented for each.
        corrupt_count: Number of upcoming RTP packets whose payload is overwritten; decremented for each.
        timestamp_offset_s: Added to RTP timestamps, including those in sender reports.
        sender_clock_offset_s: Added to the wall-clock time in sender reports.
        has_sender_reports: If False, drop sender reports.
        extra_report_interval_s: If set, insert sender reports at this interval into new connections, so that a test
            need not wait 10 s for the server's.
        session_name: Replaces the session name in the session description (SDP).
    """

    is_down: bool = False
    is_unresponsive: bool = False
    is_video_blocked: bool = False
    startup_delay_s: float = 0
    latency_s: float = 0
    drop_count: int = 0
    corrupt_count: int = 0
    timestamp_offset_s: float = 0
    sender_clock_offset_s: float = 0
    has_sender_reports: bool = True
    extra_report_interval_s: float | None = None
    session_name: bytes | None = None


class _SenderReportGenerator:
    """Creates sender reports for one RTP stream without B-frames, from the earliest arrivals of its packets."""

    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._next_report_s = interval_s  # on the stream's clock
        self._first_timestamp: int | None = None
        self._start_unix_s = math.inf

    def create_report(self, frame: bytes) -> bytes | None:
        """Return an interleaved sender report to follow the interleaved `frame`, if one is due."""
        if frame[CHANNEL_OFFSET] % 2:
            return None
        timestamp, ssrc = struct.unpack_from(">II", frame, RTP_TIMESTAMP_OFFSET)
        if self._first_timestamp is None:
            self._first_timestamp = timestamp
        elapsed_s = (timestamp - self._first_timestamp) % RTP_TIMESTAMP_MODULUS / RTP_CLOCK_RATE_HZ
        self._start_unix_s = min(self._start_unix_s, time.time() - elapsed_s)
        if elapsed_s < self._next_report_s:
            return None
        self._next_report_s = elapsed_s + self._interval_s
        ntp_timestamp = round((self._start_unix_s + elapsed_s + NTP_UNIX_EPOCH_S) * NTP_UNITS_PER_S) % 2**64
        body = struct.pack(">IQIII", ssrc, ntp_timestamp, timestamp, 0, 0)  # the packet and byte counts are unused
        report = struct.pack(">BBH", RTCP_VERSION_BYTE, RTCP_SENDER_REPORT_TYPE, len(body) // 4) + body
        return INTERLEAVED_MARKER + struct.pack(">BH", frame[CHANNEL_OFFSET] + 1, len(report)) + report


class FaultInjectionProxy(socketserver.ThreadingTCPServer):
    """Context manager that forwards connections on `port` to `server_port`, both on loopback.

    Attributes:
        port: The listening port, assigned by the operating system.
        faults: May be modified or replaced at any time.
    """

    daemon_threads = True

    def __init__(self, server_port: int) -> None:
        super().__init__((HOST, 0), socketserver.BaseRequestHandler)
        self.port = self.server_address[1]
        self.faults = FaultConfig()
        self._server_port = server_port
        threading.Thread(target=self.serve_forever, args=(SHUTDOWN_POLL_INTERVAL_S,), daemon=True).start()

    def server_close(self) -> None:
        """Stop listening, and close every connection at its next message."""
        self.faults = FaultConfig(is_down=True)
        self.shutdown()
        super().server_close()

    def finish_request(self, request: socket.socket, client_address: object) -> None:  # type: ignore[override]
        """Proxy one client connection until either side closes it."""
        with suppress(OSError):
            if self.faults.is_unresponsive:
                while request.recv(4096):
                    pass
                return
            with socket.create_connection((HOST, self._server_port)) as server:
                threading.Thread(target=self._forward_messages, args=(request, server), daemon=True).start()
                self._forward_messages(server, request)

    def _forward_messages(self, source: socket.socket, destination: socket.socket) -> None:
        start_s = time.monotonic()
        report_interval_s = self.faults.extra_report_interval_s
        report_generator = _SenderReportGenerator(report_interval_s) if report_interval_s else None
        send_queue = SendQueue()
        sender = threading.Thread(target=self._send_messages, args=(send_queue, destination), daemon=True)
        sender.start()
        with suppress(OSError, struct.error):
            for message in _read_messages(source):
                if self.faults.is_down:
                    break
                if not message.startswith(INTERLEAVED_MARKER):
                    send_queue.put((-math.inf, self._replace_session_name(message)))  # exempt from `latency_s`
                elif time.monotonic() - start_s >= self.faults.startup_delay_s and not self.faults.is_video_blocked:
                    send_queue.put((time.monotonic(), self._inject_faults(bytearray(message))))
                    if report_generator and (report := report_generator.create_report(message)):
                        send_queue.put((time.monotonic(), self._inject_faults(bytearray(report))))
        send_queue.put(None)
        sender.join()

    def _send_messages(self, send_queue: SendQueue, destination: socket.socket) -> None:
        with suppress(OSError):
            destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            for arrival_s, message in iter(send_queue.get, None):
                time.sleep(max(arrival_s + self.faults.latency_s - time.monotonic(), 0))
                destination.sendall(message)
            destination.shutdown(socket.SHUT_RDWR)

    def _replace_session_name(self, message: bytes) -> bytes:
        headers, _, body = message.partition(b"\r\n\r\n")
        if not (body and self.faults.session_name):
            return message
        body = re.sub(rb"(?m)^s=[^\r]*", b"s=" + self.faults.session_name, body)
        headers = re.sub(rb"(?i)(content-length: *)\d+", rb"\g<1>%d" % len(body), headers)
        return headers + b"\r\n\r\n" + body

    def _inject_faults(self, frame: bytearray) -> bytes:
        """Return the modified interleaved `frame`; empty if it is dropped."""
        faults = self.faults
        rtp_offset = faults.timestamp_offset_s * RTP_CLOCK_RATE_HZ
        if frame[CHANNEL_OFFSET] % 2 == 0:
            _add_to_field(frame, RTP_TIMESTAMP_OFFSET, ">I", rtp_offset)
            if faults.drop_count:
                faults.drop_count -= 1
                return b""
            if faults.corrupt_count and len(frame) > MIN_CORRUPTED_FRAME_BYTES:
                faults.corrupt_count -= 1
                frame[CORRUPTION_OFFSET:] = b"\xff" * (len(frame) - CORRUPTION_OFFSET)
        elif frame[RTCP_TYPE_OFFSET] == RTCP_SENDER_REPORT_TYPE:
            if not faults.has_sender_reports:
                return b""
            _add_to_field(frame, REPORT_NTP_TIMESTAMP_OFFSET, ">Q", faults.sender_clock_offset_s * NTP_UNITS_PER_S)
            _add_to_field(frame, REPORT_RTP_TIMESTAMP_OFFSET, ">I", rtp_offset)
        return bytes(frame)


def _add_to_field(frame: bytearray, offset: int, struct_format: str, increment: float) -> None:
    """Add `increment` to the unsigned integer at `offset`, with wraparound."""
    (value,) = struct.unpack_from(struct_format, frame, offset)
    modulus = 256 ** struct.calcsize(struct_format)
    struct.pack_into(struct_format, frame, offset, (value + round(increment)) % modulus)


def _read_messages(source: socket.socket) -> Iterator[bytes]:
    """Yield each RTSP request or response, and each interleaved frame."""
    with source.makefile("rb") as stream:
        while message := stream.read(1):
            if message == INTERLEAVED_MARKER:
                message += stream.read(3)
                (payload_length,) = struct.unpack(">xxH", message)
                yield message + stream.read(payload_length)
                continue
            while not message.endswith(b"\r\n\r\n") and (line := stream.readline()):
                message += line
            content_length = re.search(rb"(?i)content-length: *(\d+)", message)
            yield message + stream.read(int(content_length[1]) if content_length else 0)
