"""`edge.init` writes a loadable rig file that contains no password."""

import re

from edge.config.loading import load_classification_rig, load_rig_or_draft
from testing.commands import invoke_checked, invoke_expect_failure


def test_password_is_replaced_by_an_environment_variable(tmp_path, monkeypatch):
    path = tmp_path / "hall.yaml"
    urls = ["rtsp://viewer:hunter2@door.example/a?b=#1", "my video: 2.mp4"]
    assert "Set C1_PASSWORD" in invoke_checked("edge.init", "--rig", path, *urls).stdout
    assert "hunter2" not in path.read_text()
    monkeypatch.setenv("C1_PASSWORD", "hunter2")
    rig = load_rig_or_draft(str(path))
    assert [camera.build_stream_url().get_secret_value() for camera in rig.cameras] == urls


def test_password_parameter_is_replaced_by_an_environment_variable(tmp_path):
    path = tmp_path / "hall.yaml"
    invoke_checked("edge.init", "--rig", path, "rtsp://door.example/user=admin&password=hunter2&channel=1")
    assert "password=${C1_PASSWORD}&channel=1" in path.read_text()


def test_existing_file_is_not_overwritten(tmp_path):
    path = tmp_path / "hall.yaml"
    path.write_text("original")
    assert "already exists" in invoke_expect_failure("edge.init", "--rig", path, "video.mp4")
    assert path.read_text() == "original"


def test_error_for_an_invalid_url_omits_the_password(tmp_path):
    error = invoke_expect_failure("edge.init", "--rig", tmp_path / "hall.yaml", "admin:hunter2@door.example/a")
    assert "URL 1" in error
    assert "hunter2" not in error


def test_commented_settings_are_valid_when_uncommented(tmp_path, monkeypatch):
    path = tmp_path / "bench.yaml"
    monkeypatch.setenv("C1_PASSWORD", "secret")
    monkeypatch.setenv("MQTT_PASSWORD", "secret")
    invoke_checked("edge.init", "--rig", path, "rtsp://door.example/a", "--objects")
    path.write_text(re.sub(r"(?m)^( *)# (?=\w+:)", r"\1", path.read_text()))
    rig = load_classification_rig(str(path))
    assert rig.trigger
    assert rig.mqtt.username
    assert rig.cameras[0].username
    assert rig.cameras[0].crop[0] > 0
