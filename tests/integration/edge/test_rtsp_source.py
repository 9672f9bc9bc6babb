"""Authentication, transports and TLS of a single RTSP connection."""

import itertools
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from edge.config.camera import CameraConfig
from edge.video.sources import SourceError, SourceFault, read_camera_packets
from testing import gstreamer_rtsp_server
from testing.clips import ClipPlayer
from testing.servers import HOST, Server, create_mediamtx, find_free_port, wait_until
from testing.synthetic_video import FPS, create_noise_clip

CREDENTIALS = ("viewer", "Shop@2026")


def read_first_packet(**camera_settings):
    with closing(read_camera_packets(CameraConfig(id="C1", **camera_settings), open_timeout_s=5)) as packets:
        return next(packets)


@pytest.mark.gstreamer
@pytest.mark.parametrize("auth_method", ["basic", "digest"])
def test_password_may_contain_reserved_characters(tmp_path, monkeypatch, auth_method):
    password = "a@b:c/d#e%41?f g+é"
    monkeypatch.setenv("PASSWORD", password)
    port = find_free_port()
    url = f"rtsp://{HOST}:{port}/C1"
    with Server([sys.executable, gstreamer_rtsp_server.__file__, str(port), auth_method], port, tmp_path):
        assert read_first_packet(url=url, username="viewer", password=password).data
        assert read_first_packet(url=url.replace("//", f"//viewer:{quote(password, safe='')}@")).data
        with pytest.raises(SourceError) as error_info:
            read_first_packet(url=url, username="viewer", password=f"{password}!")
    assert error_info.value.fault is SourceFault.WRONG_LOGIN
    assert "viewer" not in str(error_info.value)


def test_error_names_the_unsupported_transport(tmp_path):
    with create_mediamtx(tmp_path) as server:
        url = f"rtsp://{HOST}:{server.port}/C1"
        with (
            ClipPlayer(url, create_noise_clip(), FPS, time.monotonic()),
            pytest.raises(SourceError, match="does not support udp"),
        ):
            read_first_packet(url=url, transport="UDP")


def run_openssl(directory, arguments):
    command = ["openssl", *arguments.split()]
    return subprocess.run(command, cwd=directory, check=True, capture_output=True, text=True).stdout


@contextmanager
def serve_tls_camera(directory, signing_arguments):
    """Serve /C1 over TLS, with a certificate that `openssl x509 -req` creates from `signing_arguments`."""
    key_arguments = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    run_openssl(directory, f"req -x509 {key_arguments} -subj /CN=authority -keyout ca.key -out ca.pem")
    run_openssl(
        directory,
        f"req -new {key_arguments} -subj /CN={HOST} -addext subjectAltName=IP:{HOST} -keyout key.pem -out request.pem",
    )
    run_openssl(directory, f"x509 -req -in request.pem -out certificate.pem {signing_arguments}")
    _, fingerprint = run_openssl(directory, "x509 -in certificate.pem -noout -fingerprint -sha256").strip().split("=")
    tls_port = find_free_port()
    tls_settings = {
        "rtspEncryption": "optional",
        "rtspsAddress": f"{HOST}:{tls_port}",
        "rtspServerKey": str(directory / "key.pem"),
        "rtspServerCert": str(directory / "certificate.pem"),
    }
    with (
        create_mediamtx(directory, CREDENTIALS, overrides=tls_settings) as server,
        ClipPlayer(f"rtsp://{HOST}:{server.port}/C1", create_noise_clip(), FPS, time.monotonic()),
    ):
        username, password = CREDENTIALS
        settings = {"url": f"rtsps://{HOST}:{tls_port}/C1", "username": username, "password": password}
        yield SimpleNamespace(settings=settings, fingerprint=fingerprint)


@pytest.fixture(scope="module")
def self_signed_camera(tmp_path_factory):
    """A camera whose certificate is self-signed, has expired, and has no subject alternative name."""
    with serve_tls_camera(tmp_path_factory.mktemp("camera"), "-signkey key.pem -days -1") as camera:
        yield camera


def get_source_error(**camera_settings):
    with pytest.raises(SourceError) as error_info:
        read_first_packet(**camera_settings)
    return error_info.value


@pytest.mark.parametrize("tls", [{}, {"fingerprint": "0" * 64}], ids=["default", "other fingerprint"])
def test_untrusted_certificate_is_rejected_and_its_fingerprint_reported(self_signed_camera, tls):
    error = get_source_error(**self_signed_camera.settings, tls=tls)
    assert error.fault is SourceFault.UNTRUSTED_CERTIFICATE
    assert f"tls: {{fingerprint: {self_signed_camera.fingerprint.replace(':', '').lower()}}}" in str(error)


def test_pinned_certificate_is_accepted_and_its_tunnel_closed(self_signed_camera):
    tls = {"fingerprint": self_signed_camera.fingerprint}
    camera = CameraConfig(id="C1", **self_signed_camera.settings, tls=tls, transport="udp")
    with closing(read_camera_packets(camera, open_timeout_s=5)) as packets:
        assert [packet.is_damaged for packet in itertools.islice(packets, 5)] == [False] * 5
    wait_until(lambda: "TLS tunnel" not in [thread.name for thread in threading.enumerate()], "the tunnel to close")


def test_verification_can_be_disabled(self_signed_camera):
    assert read_first_packet(**self_signed_camera.settings, tls={"verify": False}).data


def test_certificate_authority_and_host_name_are_verified(tmp_path, monkeypatch):
    ca_path = tmp_path / "ca.pem"
    with serve_tls_camera(tmp_path, "-CA ca.pem -CAkey ca.key -copy_extensions copy") as camera:
        assert get_source_error(**camera.settings).fault is SourceFault.UNTRUSTED_CERTIFICATE
        assert read_first_packet(**camera.settings, tls={"ca": ca_path}).data
        other_host_url = camera.settings["url"].replace(HOST, "localhost")
        assert "mismatch" in str(get_source_error(url=other_host_url, tls={"ca": ca_path}))
        monkeypatch.setenv("SSL_CERT_FILE", str(ca_path))  # replaces the system's authorities
        assert read_first_packet(**camera.settings).data


def test_tls_errors_name_their_cause(self_signed_camera, tmp_path):
    assert "tls.ca is not" in str(get_source_error(**self_signed_camera.settings, tls={"ca": tmp_path / "missing.pem"}))
    assert "invalid host or port" in str(get_source_error(url=f"rtsps://{HOST}:port/C1"))
