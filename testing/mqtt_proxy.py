"""A loopback TCP proxy for an MQTT broker that interrupts connections, or restricts them to MQTT 3.1.1."""

import socket
import socketserver
import threading
from contextlib import suppress

from testing.servers import HOST

MQTT5_PROTOCOL_HEADER = b"\x00\x04MQTT\x05"
UNSUPPORTED_VERSION_CONNACK = b"\x20\x02\x00\x01"
BUFFER_BYTES = 65536
SHUTDOWN_POLL_INTERVAL_S = 0.01


class MqttProxy(socketserver.ThreadingTCPServer):
    """Context manager that forwards connections on `port` to `broker_port`, both on loopback.

    Attributes:
        port: The listening port, assigned by the operating system.
        has_mqtt5: If False, reject an MQTT 5 CONNECT as an MQTT 3.1.1 broker does.
        fatal_bytes: If set, close a connection on which the client sends these bytes.
    """

    daemon_threads = True

    def __init__(self, broker_port: int, has_mqtt5: bool = True) -> None:
        super().__init__((HOST, 0), socketserver.BaseRequestHandler)
        self.port = self.server_address[1]
        self.has_mqtt5 = has_mqtt5
        self.fatal_bytes: bytes | None = None
        self._broker_port = broker_port
        self._is_down = False
        self._clients: set[socket.socket] = set()
        threading.Thread(target=self.serve_forever, args=(SHUTDOWN_POLL_INTERVAL_S,), daemon=True).start()

    def set_down(self, is_down: bool) -> None:
        """Close all current and new connections, or accept new ones again."""
        self._is_down = is_down
        for client in list(self._clients) if is_down else []:
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def server_close(self) -> None:
        """Stop listening, and close every connection."""
        self.set_down(True)
        self.shutdown()
        super().server_close()

    def finish_request(self, request: socket.socket, client_address: object) -> None:  # type: ignore[override]
        """Proxy one client connection until either side closes it."""
        self._clients.add(request)
        with suppress(OSError):
            connect_packet = request.recv(BUFFER_BYTES)
            if not self.has_mqtt5 and MQTT5_PROTOCOL_HEADER in connect_packet:
                request.sendall(UNSUPPORTED_VERSION_CONNACK)
            elif not self._is_down:
                with socket.create_connection((HOST, self._broker_port)) as broker:
                    broker.sendall(connect_packet)
                    threading.Thread(target=self._forward_bytes, args=(broker, request), daemon=True).start()
                    self._forward_bytes(request, broker)
        self._clients.discard(request)

    def _forward_bytes(self, source: socket.socket, destination: socket.socket) -> None:
        with suppress(OSError):
            destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while (data := source.recv(BUFFER_BYTES)) and not (self.fatal_bytes and self.fatal_bytes in data):
                destination.sendall(data)
        with suppress(OSError):
            destination.shutdown(socket.SHUT_RDWR)
