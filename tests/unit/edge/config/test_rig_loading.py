"""Loading rig files, and the errors that invalid ones produce."""

from pathlib import Path

import pytest

from edge.config.loading import find_rig_file, load_rig
from edge.errors import FewviewError
from testing.rigs import create_classification_rig, create_detection_rig, write_rig

TERRACE_TEXT = find_rig_file("terrace").read_text()
URL_LINE = "url: ${CAMERAS:-rtsp://127.0.0.1:8554}/C1"
AREA = "[[-0.5, -1.5], [7.0, -1.5], [7.0, 9.5], [-0.5, 9.5]]"


def load_rig_text(directory, text, encoding="utf-8"):
    (directory / "rig.yaml").write_bytes(text.encode(encoding))
    return load_rig(str(directory / "rig.yaml"))


def get_load_error(directory, text):
    with pytest.raises(FewviewError) as exception_info:
        load_rig_text(directory, text)
    return str(exception_info.value)


@pytest.mark.parametrize(
    ("name", "camera_count"), [("wildtrack.yaml", 7), ("multiviewx", 6), ("rig_configs/terrace.yaml", 4)]
)
def test_bundled_rigs_load_from_any_directory(name, camera_count, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_rig(name).camera_ids == [f"C{index + 1}" for index in range(camera_count)]


def test_missing_rig_error_lists_bundled_rigs():
    with pytest.raises(FewviewError, match=r"multiviewx\.yaml, shop\.yaml, terrace\.yaml"):
        load_rig(str(Path("missing", "terrace.yaml")))


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected"),
    [
        ("floor:", "floor:\n  obstacles: [{polygon: [[1, 1], [2, 1], [2, 2]], heigth: 1}]", "did you mean `height`?"),
        ("views: 2", "veiws: 2", ":6: veiws: unknown key; did you mean `views`?"),
        ("      rvec:", "      rvecs:", ":17: cameras[0].calibration.rvecs: unknown key; did you mean `rvec`?"),
        ("views: 2", "views: 2\nbanana: 1", ":7: banana: unknown key; use one of version, name"),
        ("views: 2", "views: 5", ":6: views: the rig has 4 cameras"),
        ("views: 2", "views: two", ":6: views: should be a valid integer"),
        ("views: 2", "views: 2\nviews: 3", ":7: views: duplicate key"),
        ("rate_hz: 10", "rate_hz: .nan", ":7: rate_hz: should be a valid number"),
        ("version: 1", "version: 2", ":3: version: this release supports only version 1"),
        ("name: terrace", "name: a/#", ":4: name: use 1 to 64 characters"),
        ("id: C2", "id: C1", ":19: cameras[1].id: duplicate camera id"),
        (AREA, "[[0, 0], [7500, 0], [7500, 11000]]", ":9: floor.area: spans 7500 by 11000 m"),
        (AREA, "[[0, 0], [5, 5], [5, 0], [0, 5]]", ":9: floor.area: the polygon self-intersects"),
        (AREA, "[[0, 0], [5, 5]]", ":9: floor.area: requires at least three vertices"),
        (AREA, "[[0, -90], [5, -90], [5, -95]]", ":13: cameras[0].calibration: floor.area is outside this camera's"),
        ("-4.84419, 0.55109, 4.96674", "-4844.19, 551.09, 4966.74", ":18: cameras[0].calibration.tvec: this pose puts"),
        ("size: [720, 576]", "size: 720x576", ":14: cameras[0].calibration.size: should be a list"),
        ("size: [720, 576]", "size: [720, 576]\n      model: fisheye", "the fisheye model requires 4 coefficients"),
        (URL_LINE, "url: ${NOT_SET}/C1", ":12: cameras[0].url: the variable NOT_SET is not set"),
        (URL_LINE, "url: http://camera/C1", ":12: cameras[0].url: unsupported scheme; use rtsp://"),
        (URL_LINE, f"{URL_LINE}\n    tls: {{ca: ca.pem}}", ":13: cameras[0].tls: requires an rtsps:// url"),
        (URL_LINE, f"{URL_LINE}\n    tls: {{fingerprint: AB:CD}}", "tls.fingerprint: expected the certificate's SHA"),
        (URL_LINE, f"{URL_LINE}\n    tls: {{ca: ca.pem, verify: false}}", "cameras[0].tls: specify only one of"),
        (f"    {URL_LINE}\n", "", ":11: cameras[0].url: missing"),
        ("${MQTT_HOST:-127.0.0.1}", "broker:1883", "mqtt.host: expected only a host name or an IP address"),
        ("views: 2", "views:", ":6: views: has no value"),
        (URL_LINE, f"{URL_LINE}\n    username: me\n    password: #secret", ":14: cameras[0].password: has no value"),
        ("mqtt:", "mqtt:\n  password: secret", "mqtt.password: requires `username`"),
        (f"floor:\n  area: {AREA}", f"floor: {{area: {AREA}, cell:1}}", ":8: floor.?: a key without a value"),
        ("  area:", "\tarea:", ":9: not valid YAML"),
    ],
)
def test_error_is_reported_once_with_line_and_key(tmp_path, old_text, new_text, expected):
    assert old_text in TERRACE_TEXT
    message = get_load_error(tmp_path, TERRACE_TEXT.replace(old_text, new_text, 1))
    assert expected in message
    assert len(message.splitlines()) == 1


def test_multiple_errors_are_reported_together(tmp_path):
    message = get_load_error(tmp_path, TERRACE_TEXT.replace("rate_hz", "rate").replace("  port:", "  prot:"))
    assert "`rate_hz`" in message
    assert "`port`" in message


@pytest.mark.parametrize(
    ("obstacle", "expected"),
    [
        ({"polygon": [[1, 1], [2, 2]], "height": 1}, "floor.obstacles.*polygon: requires at least three vertices"),
        ({"polygon": [[1, 1], [2, 2], [2, 1], [1, 2]], "height": 1}, "self-intersects"),
        ({"polygon": [[1, 1], [2, 1], [2, 2]]}, "height: missing"),
        ({"polygon": [[1, 1], [2, 1], [2, 2]], "height": 180}, "height: .*30"),
        ({"polygon": [[-1, -1], [6, -1], [6, 5], [-1, 5]], "height": 1}, "cover the entire area"),
        ({"polygon": [[-3, -2], [0, -2], [-3, 1]], "height": 4}, "camera C1 is inside"),
    ],
)
def test_invalid_obstacle_is_rejected(tmp_path, obstacle, expected):
    content = create_detection_rig()
    content["floor"]["obstacles"] = [obstacle]
    with pytest.raises(FewviewError, match=expected):
        load_rig(write_rig(tmp_path / "rig.yaml", content))


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"cameras": [{"id": "A", "url": "a.mp4", "crop": [100, 0, 500, 400]}], "views": 1}, "fractions of the image"),
        ({"trigger": {"topic": "line/#"}}, r"without \+ or #"),
        ({"trigger": {"topic": "fewview/bench/classes"}}, "publishes on this topic"),
        ({"trigger": {"deadline": 1}}, "did you mean `deadline_s`"),
        ({"arrangement": "dodecahedron"}, "20 cameras, not 4"),
        ({"task": "classify"}, "task: should be"),
    ],
)
def test_invalid_classification_rig_is_rejected(tmp_path, overrides, expected):
    with pytest.raises(FewviewError, match=expected):
        load_rig(write_rig(tmp_path / "rig.yaml", create_classification_rig(**overrides)))


@pytest.mark.parametrize(
    "camera_lines",
    [
        "url: rtsp://me:hunter2@camera/a\n    username: me",
        "url: rtps://me:hunter2@camera/a",
        "url: me:hunter2@camera/a",
        "url: rtsp://camera/a\n    pasword: hunter2",
        "url: rtsp://camera/a\n    username: me\n    password: [hunter2]",
        "url: rtsp://camera/a\n    username: me\n    password: *hunter2",
        "url: rtsp://camera/a\n    username: me\n    password: !hunter2",
        "url: rtsp://camera/a\n    username: me\n    password: @hunter2",
        "url: rtsp://camera/a\n    username: me\n    password: 'hunter2",
    ],
)
def test_error_never_contains_password(tmp_path, camera_lines):
    assert "hunter2" not in get_load_error(tmp_path, TERRACE_TEXT.replace(URL_LINE, camera_lines))


@pytest.mark.parametrize(
    "camera_lines",
    [
        'url: rtsp://camera/a\n    username: me\n    password: "p@s/s #?"',
        "url: rtsp://me:p%40s%2Fs%20%23%3F@camera/a",
        'url: "rtsp://me:p@s/s #?@camera/a"',
        "url: rtsp://camera/a\n    username: me\n    password: ${SECRET}",
    ],
)
def test_credentials_are_encoded_once_and_redacted_from_repr(tmp_path, monkeypatch, camera_lines):
    monkeypatch.setenv("SECRET", "p@s/s #?")
    rig = load_rig_text(tmp_path, TERRACE_TEXT.replace(URL_LINE, camera_lines))
    assert rig.cameras[0].build_stream_url().get_secret_value() == "rtsp://me:p%40s%2Fs%20%23%3F@camera/a"
    assert "p@s" not in repr(rig)
    assert "p%40s" not in repr(rig)


def test_string_fields_are_not_coerced_by_yaml(tmp_path):
    text = TERRACE_TEXT.replace("id: C1", "id: 01")
    text = text.replace(URL_LINE, f"{URL_LINE}\n    username: no\n    password: 0123")
    camera = load_rig_text(tmp_path, text).cameras[0]
    assert (camera.id, camera.username, camera.password.get_secret_value()) == ("01", "no", "0123")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_endings_are_accepted(tmp_path, encoding):
    rig = load_rig_text(tmp_path, TERRACE_TEXT.replace("\n", "\r\n"), encoding)
    assert rig.model_dump() == load_rig("terrace").model_dump()


def test_merge_key_inherits_only_unset_keys(tmp_path):
    text = TERRACE_TEXT.replace("  - id: C1", "  - &first\n    username: me\n    id: C1")
    text = text.replace("- id: C2", "- <<: *first\n    id: C2")
    rig = load_rig_text(tmp_path, text)
    assert rig.cameras[1].username == "me"
    assert rig.calibrations == load_rig("terrace").calibrations


@pytest.mark.parametrize(
    "text",
    ["a: &a [*a]", "\n".join(["a0: &a0 x"] + [f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]" for n in range(1, 12)])],
    ids=["recursive", "exponential"],
)
def test_unbounded_alias_expansion_is_rejected(tmp_path, text):
    assert "over the limit" in get_load_error(tmp_path, text)


def test_variables_are_read_from_files_and_systemd_credentials(tmp_path, monkeypatch):
    (tmp_path / "SECRET").write_bytes(b" p@ss #1\r\n")
    (tmp_path / "username").write_text("device\n")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    monkeypatch.setenv("ACCOUNT_FILE", str(tmp_path / "username"))
    content = create_detection_rig() | {"mqtt": {"username": "${ACCOUNT:-default}", "password": "${SECRET}"}}
    rig_path = write_rig(tmp_path / "rig.yaml", content)

    mqtt_config = load_rig(rig_path).mqtt
    assert mqtt_config.username == "device"
    assert mqtt_config.password.get_secret_value() == " p@ss #1"

    (tmp_path / "username").unlink()
    with pytest.raises(FewviewError, match="the file of the variable ACCOUNT cannot be read"):
        load_rig(rig_path)
