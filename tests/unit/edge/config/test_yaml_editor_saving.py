"""Updating a rig file without changing its other content."""

from pathlib import Path

import pytest
import yaml

from edge.config.loading import load_detection_rig, load_rig_or_draft
from edge.config.regions import Regions
from edge.config.yaml_editor import update_rig_file
from edge.errors import FewviewError
from edge.geometry.floor import Floor
from testing.calibration import ROOM_CALIBRATIONS
from testing.rigs import create_detection_rig, write_rig

PINHOLE, BARREL, FISHEYE = ROOM_CALIBRATIONS
FLOOR = Floor(**create_detection_rig()["floor"])
DRAFT_RIG = """\
# The hall, by the north door
name: hall   # keep
views: ${VIEWS:-1}
cameras:
  - id: "01"
    url: rtsp://${HOST:-door.example}/a  # the substream
    username: viewer
    password: 0123
    # mounted on the pillar
  - {id: two, url: b.mp4}  # flow style
mqtt:
  port: 1884"""


@pytest.mark.parametrize("byte_order_mark, newline", [("", "\n"), ("\ufeff", "\r\n")])
def test_update_preserves_comments_variables_newlines_and_permissions(tmp_path, byte_order_mark, newline):
    path = tmp_path / "hall.yaml"
    path.write_bytes((byte_order_mark + DRAFT_RIG.replace("\n", newline)).encode())
    path.chmod(0o600)
    unchanged_lines = [line for line in (byte_order_mark + DRAFT_RIG).splitlines() if "id: two" not in line]
    for first, second in ((PINHOLE, BARREL), (FISHEYE, BARREL), (PINHOLE, BARREL)):
        calibrations = {"01": first, "two": second}
        update_rig_file(path, calibrations, FLOOR)
        rig = load_detection_rig(str(path))
        text = path.read_bytes().decode()
        assert rig.calibrations == calibrations
        assert rig.floor == FLOOR
        assert [line for line in text.split(newline) if line in unchanged_lines] == unchanged_lines
        assert "}  # flow style" in text
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(tmp_path.iterdir()) == [path]


def test_invalid_update_leaves_file_unchanged(tmp_path):
    content = create_detection_rig()
    content["cameras"][1]["calibration"] = content["cameras"][0]["calibration"]  # Dumped as an anchor and an alias.
    original_text = yaml.safe_dump(content)
    path = tmp_path / "rig.yaml"
    path.write_text(original_text)
    with pytest.raises(FewviewError, match="YAML anchor"):
        update_rig_file(path, {"C1": BARREL})
    off_floor_calibration = FISHEYE.model_copy(update={"matrix": ((170, 0, 9000), (0, 170, 0), (0, 0, 1))})
    with pytest.raises(FewviewError, match=r"Not saved: .*outside this camera's view"):
        update_rig_file(path, {"C3": off_floor_calibration})
    assert path.read_text() == original_text


def test_obstacles_are_updated_individually(tmp_path):
    floor_lines = [
        "floor:",
        "  area: [[0, 0], [5, 0], [5, 4], [0, 4]]",
        "  obstacles:",
        "    - polygon: [[1, 1], [2, 1], [2, 2]]  # a pallet",
        "      height: 1",
    ]
    shelf_lines = [
        "    # the bread shelf",
        "    - polygon: [[3, 1], [4, 1], [4, 2]]",
        "      height: ${SHELF:-1.8}",
    ]
    path = tmp_path / "hall.yaml"
    path.write_text("\n".join([*floor_lines, *shelf_lines, DRAFT_RIG]))
    floor = load_rig_or_draft(str(path)).floor
    pallet, shelf = floor.obstacles
    for obstacles in ((pallet, shelf, pallet.model_copy(update={"height": 2})), (shelf,)):
        update_rig_file(path, {}, floor.model_copy(update={"obstacles": obstacles}))
        assert load_rig_or_draft(str(path)).floor.obstacles == obstacles
        assert "\n".join(shelf_lines) in path.read_text()


def test_zone_update_preserves_its_comment(tmp_path):
    path = Path(write_rig(tmp_path / "room.yaml", create_detection_rig()))
    zones = "".join(f"  - name: {name}  # {name.upper()}\n    polygon: [[0, 0], [1, 0], [1, 1]]\n" for name in "ab")
    path.write_text(f"{path.read_text()}zones:\n{zones}")
    update_rig_file(path, {}, None, Regions(zones=[{"name": "a", "polygon": [[0, 0], [2, 0], [1, 1]]}]))
    assert path.read_text().endswith("zones:\n  - name: a  # A\n    polygon: [[0.0, 0.0], [2.0, 0.0], [1.0, 1.0]]\n")


def test_update_fills_empty_sections_and_preserves_aliases(tmp_path):
    path = tmp_path / "hall.yaml"
    path.write_text(
        "name: hall\nviews: 1\nfloor:\ncameras:\n- id: A\n  url: a.mp4\n  calibration:\n  username: &u viewer\n"
        "- id: B\n  url: b.mp4\n  username: *u\n"
    )
    calibrations = {"A": PINHOLE, "B": BARREL}
    update_rig_file(path, calibrations, FLOOR)
    assert load_detection_rig(str(path)).calibrations == calibrations
    assert "*u" in path.read_text()
