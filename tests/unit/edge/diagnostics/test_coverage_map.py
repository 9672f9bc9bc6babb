"""Coverage fractions of the floor."""

import pytest

from edge.config.loading import load_detection_rig
from edge.diagnostics.coverage_map import render_coverage_map
from testing.rigs import create_detection_rig, write_rig


def test_open_floor_has_no_blind_region(tmp_path):
    rig = load_detection_rig(write_rig(tmp_path / "room.yaml", create_detection_rig()))
    _, coverage_fractions = render_coverage_map(rig.calibrations, rig.floor)
    assert coverage_fractions[0] == 0
    assert sum(coverage_fractions) == pytest.approx(1)


def test_wall_occludes_half_of_the_floor_from_one_camera(tmp_path):
    content = create_detection_rig()
    content["floor"]["obstacles"] = [{"polygon": [[-9, 2], [9, 2], [9, 2.01], [-9, 2.01]], "height": 9}]
    rig = load_detection_rig(write_rig(tmp_path / "room.yaml", content))
    _, coverage_fractions = render_coverage_map({"C1": rig.calibrations["C1"]}, rig.floor)
    assert coverage_fractions[0] == pytest.approx(0.5, abs=0.05)
