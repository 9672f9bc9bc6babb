"""Validation of the rig file's `web`, `zones` and `lines` sections."""

import re

import pytest

from edge.config.loading import load_rig
from edge.diagnostics.report import build_report
from edge.errors import FewviewError
from edge.video.sources import SourceError, SourceFault
from testing.counting import LINES, ZONES, write_counting_rig


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"web": {"host": "0.0.0.0"}}, "web.host: other machines can reach this address, so add a `token`"),
        ({"web": {"token": "hunter2"}}, "web.token: use at least 16"),
        ({"web": "perhaps"}, "web: "),
        ({"zones": ZONES * 2}, "zones[1].name: duplicate name"),
        ({"zones": [{"name": "a/#", "polygon": [[0, 0], [1, 0], [1, 1]]}]}, "zones[0].name: use 1 to 64 characters"),
        (
            {"lines": [{"name": "a", "start": [1, 1], "end": [1, 1]}]},
            "lines[0].end: the line's length must be from 0.3",
        ),
        ({"lines": [{"name": "a", "start": [100, 100], "end": [300, 100]}]}, "lines[0]: lies outside floor.area"),
        ({"lines": [{"name": "a", "from": [1, 1], "end": [2, 1]}]}, "lines[0].from: unknown key"),
    ],
)
def test_error_names_the_invalid_key(tmp_path, overrides, expected):
    with pytest.raises(FewviewError, match=re.escape(expected)):
        load_rig(write_counting_rig(tmp_path, **overrides))


def test_line_without_visible_floor_on_one_side_is_reported(tmp_path):
    wall_line = {"name": "wall", "start": [1, 0.2], "end": [3, 0.2]}
    rig = load_rig(write_counting_rig(tmp_path, lines=[*LINES, wall_line]))
    probe_results = dict.fromkeys(rig.camera_ids, SourceError("", SourceFault.WRONG_PATH))
    (advice,) = build_report(rig, probe_results, None).advice
    assert advice.startswith("Line wall lacks 0.6 m of floor in view on its out side")
