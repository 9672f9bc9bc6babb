"""Mosquitto and MediaMTX on loopback, with an MQTT subscriber and an RTSP publisher for them."""

import base64
import hashlib
import json
import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any, TypeVar

import av
import numpy as np
import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion

HOST = "127.0.0.1"
SERVERS_DIRECTORY = Path(__file__).resolve().parents[1] / ".servers"
RTP_TIME_BASE = Fraction(1, 90_000)
POLL_INTERVAL_S = 0.02
ENCODER_OPTIONS = {
    "libx264": {"preset": "veryfast", "tune": "zerolatency", "crf": "23"},
    "libx265": {"preset": "ultrafast", "tune": "zerolatency", "x265-params": "log-level=none:pools=none"},
}

T = TypeVar("T")
ServerT = TypeVar("ServerT", bound="Server")
Credentials = tuple[str, str]  # username and password


def wait_until(condition: Callable[[], T], description: str, timeout_s: float = 30) -> T:
    """Poll `condition` and return its first true value. `description` names what is awaited, for the timeout error."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline_s:
            raise TimeoutError(f"Timed out after {timeout_s} s waiting for {description}.")
        time.sleep(POLL_INTERVAL_S)
    return result


def find_free_port() -> int:
    """Return a loopback TCP port on which nothing listens."""
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


def find_program(name: str) -> str:
    """Return the path of the executable `name`, from `.servers` or else from PATH."""
    directories = [str(SERVERS_DIRECTORY / "bin"), str(SERVERS_DIRECTORY / "sbin"), os.environ["PATH"]]
    if path := shutil.which(name, path=os.pathsep.join(directories)):
        return path
    raise FileNotFoundError(f"{name} is not installed. Run: python scripts/install_servers.py .servers")


class Server:
    """A restartable process that listens on `port` and logs to a file in `directory`."""

    def __init__(self, command: list[str], port: int, directory: Path) -> None:
        self.port = port
        self._command = command
        self._log_path = directory / f"{Path(command[0]).name}.log"

    def start(self) -> None:
        """Start the process, and wait until it accepts connections."""
        with self._log_path.open("ab") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log, cwd=self._log_path.parent)
        wait_until(self._is_listening, f"{self._command[0]} to listen on port {self.port}")

    def stop(self) -> None:
        """Kill the process."""
        self._process.kill()
        self._process.wait()

    def set_stalled(self, is_stalled: bool) -> None:
        """Suspend or resume the process. While it is suspended, its connections stay open but are not read."""
        self._process.send_signal(signal.SIGSTOP if is_stalled else signal.SIGCONT)

    def reload_config(self) -> None:
        """Send SIGHUP, on which Mosquitto reads its ACL file again."""
        self._process.send_signal(signal.SIGHUP)

    def _is_listening(self) -> bool:
        if self._process.poll() is not None:
            raise RuntimeError(self._log_path.read_text())
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def __enter__(self: ServerT) -> ServerT:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def create_mosquitto(directory: Path, credentials: Credentials | None = None, settings: str = "") -> Server:
    """Configure an MQTT broker. `settings` are extra lines of mosquitto.conf."""
    port = find_free_port()
    access_setting = "allow_anonymous true"
    if credentials:
        password_path = directory / "passwords"
        command = [find_program("mosquitto_passwd"), "-b", "-c", str(password_path), *credentials]
        subprocess.run(command, check=True, capture_output=True)
        access_setting = f"password_file {password_path}"
    config_path = directory / "mosquitto.conf"
    # Without `user root`, a broker started by root changes to a user that cannot read `directory`.
    config_path.write_text(f"listener {port} {HOST}\nuser root\n{access_setting}\n{settings}\n")
    return Server([find_program("mosquitto"), "-c", str(config_path)], port, directory)


def write_mosquitto_acl(directory: Path, *rules: str) -> str:
    """Write an ACL for anonymous clients, with `rules` such as "read #", and return the setting that enables it."""
    acl_path = directory / "acl"
    acl_path.write_text("".join(f"topic {rule}\n" for rule in rules))
    return f"acl_file {acl_path}"


def create_mediamtx(
    directory: Path,
    credentials: Credentials | None = None,
    udp: bool = False,
    overrides: Mapping[str, str] | None = None,
) -> Server:
    """Configure an RTSP server with all other protocols disabled. Reading requires `credentials`, if given."""
    port = find_free_port()
    rtp_port = find_free_port() // 2 * 2
    username, password = credentials or ("any", "")
    if password:
        # MediaMTX accepts only some characters in a plain-text password.
        digest = hashlib.sha256(password.encode()).digest()
        password = f"sha256:{base64.b64encode(digest).decode()}"
    settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {
        "rtspAddress": f"{HOST}:{port}",
        "rtpAddress": f"{HOST}:{rtp_port}",
        "rtcpAddress": f"{HOST}:{rtp_port + 1}",
        "rtspTransports": ["tcp", "udp"] if udp else ["tcp"],
        "authInternalUsers": [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": username, "pass": password, "permissions": [{"action": "read"}]},
        ],
        "paths": {"all_others": {}},
    }
    config_path = directory / "mediamtx.yml"
    config_path.write_text(json.dumps(settings | dict(overrides or {})))
    return Server([find_program("mediamtx"), str(config_path)], port, directory)


class Subscriber:
    """An MQTT client that subscribes to all topics and stores every message."""

    def __init__(self, port: int, credentials: Credentials | None = None) -> None:
        self.received: list[tuple[str, str]] = []  # topic and payload
        self.arrival_times_s: list[float] = []  # Unix time of each entry of `received`
        acknowledgments: list[bool] = []
        self._client = paho.Client(CallbackAPIVersion.VERSION2)
        if credentials:
            self._client.username_pw_set(*credentials)
        self._client.on_connect = lambda client, *_: client.subscribe("#")
        self._client.on_subscribe = lambda *_: acknowledgments.append(True)
        self._client.on_message = self._on_message
        self._client.connect(HOST, port)
        self._client.loop_start()
        wait_until(lambda: acknowledgments, "the broker to acknowledge the subscription")

    def publish(self, topic: str, payload: str, retain: bool = False) -> None:
        """Publish at QoS 1, and wait for the acknowledgment."""
        self._client.publish(topic, payload, qos=1, retain=retain).wait_for_publish(5)

    def get_payloads(self, topic_suffix: str) -> list[str]:
        """Return the payloads received on fewview's topics that end with `topic_suffix`."""
        return [
            payload
            for topic, payload in list(self.received)
            if topic.startswith("fewview/") and topic.endswith(topic_suffix)
        ]

    def get_messages(self, topic_suffix: str = "/detections") -> list[Any]:
        """Return the payloads of `get_payloads`, parsed as JSON."""
        return [json.loads(payload) for payload in self.get_payloads(topic_suffix)]

    def wait_for_status(self, status: str) -> None:
        """Wait until the latest message on the rig's status topic is `status`."""
        wait_until(lambda: self.get_payloads("/status")[-1:] == [status], f"status {status!r}")

    def wait_for_next_messages(self, count: int) -> list[Any]:
        """Wait for at least `count` more detection messages, and return them."""
        start = len(self.get_payloads("/detections"))
        wait_until(lambda: len(self.get_payloads("/detections")) >= start + count, f"{count} detection messages")
        return self.get_messages()[start:]

    def _on_message(self, client: object, userdata: object, message: paho.MQTTMessage) -> None:
        self.arrival_times_s.append(time.time())
        self.received.append((message.topic, message.payload.decode()))

    def __enter__(self) -> "Subscriber":
        return self

    def __exit__(self, *exception: object) -> None:
        self._client.disconnect()
        self._client.loop_stop()


class RtspPublisher:
    """Encodes RGB images and publishes them to an RTSP server. The caller sets the frame timing."""

    def __init__(
        self,
        url: str,
        size: tuple[int, int],
        codec: str = "libx264",
        keyframe_interval: int = 10,
        options: Mapping[str, str] | None = None,
    ) -> None:
        self._container = av.open(url, "w", format="rtsp", options={"rtsp_transport": "tcp"})
        self._stream: Any = self._container.add_stream(codec, rate=10, options=dict(options or ENCODER_OPTIONS[codec]))
        encoder: Any = self._stream.codec_context
        encoder.width, encoder.height = size
        encoder.pix_fmt = "yuv420p"
        encoder.time_base = RTP_TIME_BASE
        encoder.gop_size = keyframe_interval
        encoder.thread_count = 1
        self._container.start_encoding()

    def encode(self, image: np.ndarray, timestamp_s: float) -> list[av.Packet]:
        """Encode one frame, and return the packets that the encoder emits."""
        frame = av.VideoFrame.from_ndarray(image, "rgb24")
        frame.pts = round(timestamp_s / RTP_TIME_BASE)
        frame.time_base = RTP_TIME_BASE
        return self._stream.encode(frame)

    def send(self, packets: list[av.Packet]) -> None:
        """Send encoded packets to the server."""
        self._container.mux(packets)

    def close(self) -> None:
        """End the stream."""
        self._container.close()
