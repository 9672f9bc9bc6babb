"""Readiness and watchdog notifications for systemd, as specified in sd_notify(3)."""

import math
import socket
import time
from collections.abc import Mapping
from contextlib import suppress

from edge.outputs.base import Output
from edge.outputs.messages import get_rig_status

HEARTBEAT_INTERVAL_S = 0.5


class SystemdNotifier(Output):
    """Notifies the socket at `address` (the value of NOTIFY_SOCKET) while the tick loop is running.

    Heartbeats continue when no camera is available, because a restart would not restore one.
    """

    def __init__(self, address: str) -> None:
        is_abstract_socket = address.startswith("@")
        self._address = "\0" + address[1:] if is_abstract_socket else address
        self._last_heartbeat_s = -math.inf

    def publish_camera_status(self, fault_reasons: Mapping[str, str | None]) -> None:
        status = get_rig_status(fault_reasons)
        available_count = sum(not reason for reason in fault_reasons.values())
        self._send_notification(f"READY=1\nSTATUS={status}, with {available_count} of {len(fault_reasons)} cameras")

    def flush(self) -> None:
        if time.monotonic() - self._last_heartbeat_s >= HEARTBEAT_INTERVAL_S:
            self._last_heartbeat_s = time.monotonic()
            self._send_notification("WATCHDOG=1")

    def _send_notification(self, notification: str) -> None:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
            sender.settimeout(HEARTBEAT_INTERVAL_S)
            sender.sendto(notification.encode(), self._address)
