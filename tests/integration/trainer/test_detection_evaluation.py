"""`trainer.evaluate` on a detection rig, with the frozen model."""

import json
import shutil

import numpy as np
import pytest

from edge.imaging.image_io import write_image
from testing.commands import invoke_checked, invoke_expect_failure
from testing.rigs import IMAGE_SIZE

EXPECTED_MODA = 92


def test_torch_network_and_int8_engines_have_the_expected_accuracy(
    detection_site, unexported_detection_model, detection_model
):
    options = ("--rig", detection_site.rig, "--data", detection_site.test_recording, "--views", "all", "--json")
    for model, engine_name in ((unexported_detection_model, "torch fp32"), (detection_model, "OpenVINO int8")):
        results = json.loads(invoke_checked("trainer.evaluate", *options, "--model", model).stdout)
        assert results["engine"] == engine_name
        assert results["instants"] == 60
        assert results["moda"] == pytest.approx(EXPECTED_MODA, abs=3)


@pytest.mark.parametrize("uses_counts", [False, True], ids=["labels", "counts"])
def test_masked_cameras_are_reported(detection_site, detection_model, tmp_path, uses_counts):
    recording = shutil.copytree(detection_site.test_recording, tmp_path / "recording")
    for camera_id in ("C1", "C2"):
        for path in (recording / camera_id).iterdir():
            write_image(path, np.zeros((*IMAGE_SIZE[::-1], 3), np.uint8))
    options = ["--rig", detection_site.rig, "--data", recording, "--model", detection_model, "--views", "all"]
    tick_count = 60
    if uses_counts:
        (tmp_path / "counts.csv").write_text("instant,count\n4,1\n")
        options += ["--counts", tmp_path / "counts.csv"]
        tick_count = 5

    result = invoke_checked("trainer.evaluate", *options)
    assert "up to 3 of 3 views (masked: C1, C2)" in result.stdout
    assert f"C2 was masked on {tick_count} of {tick_count} ticks: " in result.stderr
    assert json.loads(invoke_checked("trainer.evaluate", *options, "--json").stdout)["masked"] == {"C1": 1, "C2": 1}


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--torch", "--precision", "fp32"), "--precision selects an engine, but --torch uses none"),
        (("--all-first-views",), "Remove --all-first-views"),
        (("--counts", "counts.csv", "--keyframe-s", 1), "--report and --keyframe-s require labels"),
    ],
)
def test_conflicting_options_are_rejected(options, expected_message):
    assert expected_message in invoke_expect_failure("trainer.evaluate", "--rig", "terrace", "--data", ".", *options)
