"""A loopback RTSP camera built on GStreamer which, unlike MediaMTX, accepts any characters in a password.

Usage: PASSWORD=... python gstreamer_rtsp_server.py PORT basic|digest. The user `viewer` may read the path /C1.
"""

import importlib
import os
import sys

USERNAME = "viewer"
ROLE = "viewer"


def serve_camera(port: str, auth_method: str, password: str) -> None:
    """Serve an MJPEG test pattern until the process is terminated."""
    importlib.import_module("gi").require_version("GstRtspServer", "1.0")
    glib, gst, gst_rtsp, rtsp_server = (
        importlib.import_module(f"gi.repository.{name}") for name in ("GLib", "Gst", "GstRtsp", "GstRtspServer")
    )
    gst.init([])

    permissions = rtsp_server.RTSPPermissions()
    for permission in ("access", "construct"):
        permissions.add_permission_for_role(ROLE, f"media.factory.{permission}", True)
    media_factory = rtsp_server.RTSPMediaFactory()
    media_factory.set_launch("videotestsrc is-live=true ! video/x-raw,format=I420 ! jpegenc ! rtpjpegpay name=pay0")
    media_factory.set_permissions(permissions)

    token = rtsp_server.RTSPToken()
    token.set_string("media.factory.role", ROLE)
    auth = rtsp_server.RTSPAuth()
    auth.set_supported_methods(getattr(gst_rtsp.RTSPAuthMethod, auth_method.upper()))
    auth.add_basic(rtsp_server.RTSPAuth.make_basic(USERNAME, password), token)
    auth.add_digest(USERNAME, password, token)

    server = rtsp_server.RTSPServer(address="127.0.0.1", service=port)
    server.set_auth(auth)
    server.get_mount_points().add_factory("/C1", media_factory)
    server.attach(None)
    glib.MainLoop().run()


if __name__ == "__main__":
    serve_camera(sys.argv[1], sys.argv[2], os.environ["PASSWORD"])
