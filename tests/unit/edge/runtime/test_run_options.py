"""Option combinations that `edge.run` rejects before it opens a model or a connection."""

import pytest

from testing.commands import invoke_expect_failure
from testing.rigs import create_classification_rig, create_detection_rig, write_rig


@pytest.mark.parametrize(
    ("create_rig", "options", "expected"),
    [
        (create_classification_rig, ("--events", "events"), "--events and --totals require a detection rig"),
        (create_classification_rig, ("--totals", "totals"), "--events and --totals require a detection rig"),
        (create_detection_rig, ("--gallery", "gallery"), "--gallery requires a classification rig"),
        (create_detection_rig, ("--totals", "totals", "--replay", "data"), "--totals cannot be used with --replay"),
        (create_detection_rig, ("--events", "out", "--output", "./out"), "--events and --output are the same file"),
    ],
)
def test_incompatible_options_are_rejected(tmp_path, create_rig, options, expected):
    rig = write_rig(tmp_path / "rig.yaml", create_rig())
    assert expected in invoke_expect_failure("edge.run", "--rig", rig, *options, cwd=tmp_path)
