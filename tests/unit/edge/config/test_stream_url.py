"""The boundary between a URL's credentials and its host, and the secrets in its path."""

import pytest

from edge.config.loading import load_rig_or_draft
from edge.config.stream_url import parse_stream_url
from edge.config.template import write_rig_template


@pytest.mark.parametrize(
    ("userinfo", "location"),
    [
        ("", "door.example:554/user=viewer&password=Shop@2026&channel=1&stream=0.sdp"),
        ("", "door.example:554/live?pw=Shop@2026"),
        ("", "door.example:554/live?account=me@shop.example"),
        ("", "door.example/live@main"),
        ("", "192.0.2.1:554/live@main"),
        ("", "[2001:db8::1]:554/live@main"),
        ("", "${HOST:-door.example}:${PORT}/pwd=a@b"),
        ("", ""),
        ("viewer", "door.example/live@main"),
        ("viewer:p@s/s #?", "door.example/live"),
        ("viewer:12/ab=", "door.example/live"),
        ("viewer:a/b@c", "door.example/live?token=d@e/f"),
        ("me@shop.example:Shop@2026", "door.example"),
    ],
)
def test_at_sign_is_assigned_to_the_userinfo_or_the_path(userinfo, location):
    url = f"rtsp://{userinfo}@{location}" if userinfo else f"rtsp://{location}"
    assert parse_stream_url(url) == ("rtsp", userinfo, location)


@pytest.mark.parametrize("secret", ["Shop@2026", "a_b/c:d#e;f?g", "YWRt_aW==", "Shop@door.example/x"])
@pytest.mark.parametrize(
    "path",
    [
        "/user=viewer&password={}&channel=1&stream=0.sdp",
        "/user=viewer_password={}_channel=1_stream=0.sdp?real_stream",
        "/user=viewer_password={}_stream=0.sdp",
        "/user=viewer&password={}.sdp?real_stream",
        "/live;user=viewer;pwd={};stream_type=1",
        "/user=viewer/Pass={}/channel=1",
        "/live?user=viewer&pw={}",
        "/live?token={}&audio",
        "/live?access_token={}",
        "/live?loginuse=viewer&loginpas={}",
    ],
)
def test_template_replaces_only_the_secret(tmp_path, monkeypatch, path, secret):
    rig_path = tmp_path / "hall.yaml"
    url_format = f"rtsp://door.example:554{path}"
    assert write_rig_template(rig_path, [url_format.format(secret)], is_classification=False) == ["C1_PASSWORD"]
    assert f'url: "{url_format.format("${C1_PASSWORD}")}"\n' in rig_path.read_text()
    monkeypatch.setenv("C1_PASSWORD", secret)
    (camera,) = load_rig_or_draft(str(rig_path)).cameras
    assert camera.build_stream_url().get_secret_value() == url_format.format(secret)


def test_each_distinct_secret_has_its_own_variable(tmp_path):
    rig_path = tmp_path / "hall.yaml"
    url = "rtsp://viewer:hunter2@door.example/live?pw=hunter2&token=abc&key=&auth=${AUTH}"
    assert write_rig_template(rig_path, [url], is_classification=False) == ["C1_PASSWORD", "C1_PASSWORD_2"]
    assert "/live?pw=${C1_PASSWORD}&token=${C1_PASSWORD_2}&key=&auth=${AUTH}" in rig_path.read_text()
