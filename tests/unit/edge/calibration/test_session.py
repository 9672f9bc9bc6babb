"""Saving and restoring annotations."""

import json
from pathlib import Path

import pytest

from edge.calibration.annotations import Annotations, PlanTransform
from edge.calibration.session import CalibrationSession
from edge.config.loading import load_detection_rig
from edge.config.yaml_editor import update_rig_file
from edge.errors import FewviewError
from testing.calibration import ROOM_CALIBRATIONS, ROOM_FLOOR_POINTS, project_floor_points
from testing.rigs import IMAGE_SIZE, create_detection_rig, write_rig


@pytest.fixture
def rig_path(tmp_path):
    return Path(write_rig(tmp_path / "rig.yaml", create_detection_rig()))


def create_session(rig_path):
    return CalibrationSession(rig_path, load_detection_rig(str(rig_path)), {"C1": IMAGE_SIZE}, {})


def test_stale_clicks_do_not_overwrite_imported_calibration(rig_path):
    clicked_calibration, imported_calibration = ROOM_CALIBRATIONS[:2]
    normalized_xy = (project_floor_points(clicked_calibration) + 0.5) / IMAGE_SIZE
    annotations = create_session(rig_path).annotations
    annotations.points = dict(enumerate(map(tuple, ROOM_FLOOR_POINTS)))
    annotations.views["C1"].clicks = dict(enumerate(map(tuple, normalized_xy)))
    create_session(rig_path).save(annotations)

    update_rig_file(rig_path, {"C1": imported_calibration})
    create_session(rig_path).save(annotations)
    assert load_detection_rig(str(rig_path)).calibrations["C1"] == imported_calibration

    del annotations.views["C1"].clicks[0]
    create_session(rig_path).save(annotations)
    position = load_detection_rig(str(rig_path)).calibrations["C1"].position
    assert position == pytest.approx(clicked_calibration.position, abs=0.05)


def test_annotations_keep_their_stored_keys():
    stored = {
        "version": 1,
        "points": {"1": [0.5, None]},
        "views": {"C1": {"clicks": {"1": [0.1, 0.2]}, "lens": "wide.yaml", "ignore": [[[0, 0], [1, 1]]]}},
        "plan": {"origin": [10, 20], "metres": 0.01},
        "area": [[0, 0]],
        "obstacles": [{"polygon": [[1, 1]], "height": 2}],
        "zones": [{"name": "a", "corners": [[2, 2]]}],
        "lines": [{"name": "b", "corners": [[3, 3]]}],
        "written": {"C1": "{}"},
    }
    assert json.loads(Annotations.model_validate_json(json.dumps(stored)).model_dump_json()) == stored


def test_stored_name_of_rig_lens_is_available(rig_path):
    assert create_session(rig_path).lenses["as in the rig file for C2"] == ROOM_CALIBRATIONS[1]


def test_plan_scale_cannot_change_while_calibrations_are_retained(rig_path):
    session = create_session(rig_path)
    session.annotations.plan = PlanTransform(origin=(0, 0), metres=0.01)
    rescaled_annotations = session.annotations.model_copy(update={"plan": PlanTransform(origin=(0, 0), metres=0.02)})
    with pytest.raises(FewviewError, match="calibrations of C1, C2, C3 would remain"):
        session.save(rescaled_annotations)


def test_annotations_are_saved_when_rig_update_is_rejected(rig_path):
    session = create_session(rig_path)
    annotations = session.annotations.model_copy(update={"area": [(0, 0), (5, 0)], "points": {1: (2, 3)}})
    with pytest.raises(FewviewError, match=r"^area: "):
        session.save(annotations)
    assert create_session(rig_path).annotations.points == {1: (2, 3)}
