"""Verified TLS connections to cameras, which FFmpeg reads through a loopback port.

FFmpeg's own verification cannot pin a certificate, so it rejects a typical camera's even when told to trust it: one
that has expired, or that names an IP address only in its subject. Its wheels also look for the system's certificate
authorities at a path that Debian and Ubuntu do not have.
"""

import hashlib
import selectors
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from edge.config.camera import CameraTlsConfig

LOOPBACK_HOST = "127.0.0.1"
DEFAULT_RTSPS_PORT = 322
CIPHERS = "HIGH:!aNULL:@SECLEVEL=1"  # includes RSA key exchange and 1024-bit keys, the only options of older cameras
CHUNK_BYTES = 65536  # above the size of a TLS record, so that a read leaves no decrypted data in OpenSSL's buffer


class UntrustedCertificateError(Exception):
    """The camera's certificate failed verification. The message has the reason and the certificate's fingerprint."""

    def __init__(self, reason: str, fingerprint: str) -> None:
        super().__init__(
            f"the certificate is not trusted ({reason}); "
            f"if it is the camera's own, set `tls: {{fingerprint: {fingerprint}}}` on this camera"
        )


@contextmanager
def open_tls_tunnel(url: str, tls: CameraTlsConfig, timeout_s: float) -> Iterator[str]:
    """Connect to the `rtsps://` `url`, verify its certificate, and yield an `rtsp://` URL for one client connection.

    Nothing is sent to the camera, in particular no credentials, unless its certificate is trusted.

    Raises:
        UntrustedCertificateError: The certificate does not satisfy `tls`.
        OSError: The connection or the handshake failed.
    """
    address = _parse_address(url)
    # The listener stays open until the client has finished, so that no other process can bind its port.
    with socket.create_server((LOOPBACK_HOST, 0)) as listener:
        listener.settimeout(timeout_s)
        camera_socket = _connect_verified(address, tls, timeout_s)
        threading.Thread(target=_run_tunnel, args=(listener, camera_socket), name="TLS tunnel", daemon=True).start()
        authority = urlsplit(url).netloc
        userinfo, separator, _ = authority.rpartition("@")
        path = url.removeprefix(f"rtsps://{authority}")
        yield f"rtsp://{userinfo}{separator}{LOOPBACK_HOST}:{listener.getsockname()[1]}{path}"


def _parse_address(url: str) -> tuple[str, int]:
    with suppress(ValueError):  # its message may quote the URL
        url_parts = urlsplit(url)
        if url_parts.hostname:
            return url_parts.hostname.encode("idna").decode(), url_parts.port or DEFAULT_RTSPS_PORT
    raise OSError("the url has an invalid host or port")


def _connect_verified(address: tuple[str, int], tls: CameraTlsConfig, timeout_s: float) -> ssl.SSLSocket:
    if tls.fingerprint:
        camera_socket = _connect(address, _create_unverified_context(), timeout_s)
        fingerprint = _compute_fingerprint(camera_socket)
        if fingerprint != tls.fingerprint:
            camera_socket.close()
            raise UntrustedCertificateError("it differs from tls.fingerprint", fingerprint)
        return camera_socket
    try:
        context = ssl.create_default_context(cafile=tls.ca)
    except OSError as error:
        raise OSError(f"tls.ca is not a readable PEM file ({error.strerror})") from None
    # Python 3.13 and later require X.509 extensions that many private authorities omit.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    try:
        return _connect(address, context, timeout_s)
    except ssl.SSLCertVerificationError as error:
        with _connect(address, _create_unverified_context(), timeout_s) as camera_socket:
            fingerprint = _compute_fingerprint(camera_socket)
        raise UntrustedCertificateError(error.verify_message.rstrip("."), fingerprint) from None


def _create_unverified_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def _connect(address: tuple[str, int], context: ssl.SSLContext, timeout_s: float) -> ssl.SSLSocket:
    context.set_ciphers(CIPHERS)
    with socket.create_connection(address, timeout_s) as tcp_socket:  # `wrap_socket` takes over its file descriptor
        return context.wrap_socket(tcp_socket, server_hostname=address[0])


def _compute_fingerprint(camera_socket: ssl.SSLSocket) -> str:
    return hashlib.sha256(camera_socket.getpeercert(binary_form=True) or b"").hexdigest()


def _run_tunnel(listener: socket.socket, camera_socket: ssl.SSLSocket) -> None:
    """Accept one client, and forward data in both directions until either side closes or fails."""
    with (
        suppress(OSError),
        camera_socket,
        listener.accept()[0] as client_socket,
        selectors.DefaultSelector() as selector,
    ):
        for source, destination in ((client_socket, camera_socket), (camera_socket, client_socket)):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            selector.register(source, selectors.EVENT_READ, (source, destination))
        while all(_forward_chunk(*key.data) for key, _ in selector.select()):
            pass


def _forward_chunk(source: socket.socket, destination: socket.socket) -> bool:
    """Forward the data that `source` has received. Return False at the end of its stream."""
    timeout_s = source.gettimeout()
    source.setblocking(False)  # a readable TLS socket may hold only part of a record, or a session ticket
    try:
        chunk = source.recv(CHUNK_BYTES)
    except ssl.SSLWantReadError:
        return True
    finally:
        source.settimeout(timeout_s)
    destination.sendall(chunk)
    return bool(chunk)
