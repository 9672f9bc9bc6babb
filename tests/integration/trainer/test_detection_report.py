"""`trainer.evaluate --report` on a detection rig."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import pytest

from edge.config.loading import load_rig
from edge.imaging.image_io import read_image
from testing.commands import invoke_checked, invoke_expect_failure
from testing.rigs import create_detection_rig, write_rig
from trainer.detection.comparison import ComparisonMethod
from trainer.detection.dataset import DatasetSplit, LabeledSequence
from trainer.reporting.detection_report import write_detection_results
from trainer.reporting.detection_results import DetectionResults, sample_sequence


class Report(NamedTuple):
    directory: Path
    metrics: dict
    results: dict
    page: str


@pytest.fixture(scope="module")
def report(detection_site, detection_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    rig = write_rig(tmp_path_factory.mktemp("rig") / "rig.yaml", create_detection_rig() | {"name": "<b>$x^$ & co"})
    options = ("--rig", rig, "--model", detection_model, "--data", detection_site.test_recording)
    process = invoke_checked("trainer.evaluate", *options, "--report", directory, "--json")
    return Report(
        directory=directory,
        metrics=json.loads(process.stdout),
        results=json.loads((directory / "report.json").read_bytes()),
        page=(directory / "index.html").read_text(encoding="utf-8"),
    )


@pytest.fixture
def results_by_setup(report):
    return {(result["method"], result["views"]): result for result in report.results["results"]}


def test_every_method_is_compared_at_every_view_count(results_by_setup):
    partial_setups = {(method.value, view_count) for method in ComparisonMethod for view_count in (1, 2)}
    assert set(results_by_setup) == partial_setups | {("learned", 3)}


def test_learned_policy_has_the_moda_of_the_evaluation(report, results_by_setup):
    assert results_by_setup["learned", 2]["moda"] == pytest.approx(report.metrics["moda"], abs=0.01)


def test_round_robin_decodes_more_than_a_fixed_set_for_equal_views(results_by_setup):
    round_robin = results_by_setup["round robin", 1]
    fixed = results_by_setup["best fixed set", 1]
    assert round_robin["encoded_views"] == fixed["encoded_views"] == 1
    assert round_robin["decoded_share"] > 2 * fixed["decoded_share"]


def test_camera_usage_sums_to_max_views(report):
    assert sum(camera["usage"] for camera in report.results["cameras"]) == pytest.approx(2, abs=0.01)


def test_camera_subsets_are_in_descending_size(report):
    assert [len(subset["cameras"]) for subset in report.results["kept"]] == [2, 1]


def test_json_keys_are_stable(report):
    assert list(report.results) == [
        *("rig", "recording", "engine", "simulated", "model_labelled", "instants"),
        *("positions", "views", "changes", "results", "cameras", "kept"),
    ]
    assert list(report.results["results"][0]) == [
        *("method", "views", "moda", "against_learned"),
        *("encoded_views", "decoded_share", "coverage", "forced_share"),
    ]
    assert list(report.results["cameras"][0]) == ["id", "usage", "removal"]
    assert list(report.results["kept"][0]) == ["cameras", "moda", "change", "coverage"]


def test_page_escapes_the_rig_name(report):
    assert "<b>" not in report.page
    assert "&lt;b&gt;$x^$ &amp; co" in report.page


def test_page_states_that_the_recording_is_simulated(report):
    assert "60 simulated labeled frames" in report.page


def test_page_references_both_plots(report):
    image_files = re.findall('src="(.*?)"', report.page)
    assert image_files == ["accuracy.png", "cameras.png"]
    for image_file in image_files:
        assert read_image(report.directory / image_file).std() > 10


def test_page_notes_pseudo_labels_and_camera_changes_and_escapes_table_cells(report, tmp_path):
    changes = {
        "model_labelled": True,
        "changes": ["<i> was added"],
        "cameras": [{"id": "<i>", "usage": 1, "removal": None}],
        "kept": [],
    }

    page = write_detection_results(tmp_path, DetectionResults.model_validate(report.results | changes)).read_text()

    assert "measures agreement" in page
    assert "&lt;i&gt; was added since training" in page
    assert "<tr><td>&lt;i&gt;</td><td>100%</td><td></td></tr>" in page


def test_unrelated_directory_is_not_overwritten(detection_site, detection_model, tmp_path):
    (tmp_path / "notes.txt").write_text("notes")
    options = ("--rig", detection_site.rig, "--model", detection_model, "--data", detection_site.test_recording)
    assert "is not a report directory" in invoke_expect_failure("trainer.evaluate", *options, "--report", tmp_path)


def test_long_recording_is_sampled_in_contiguous_segments(detection_site):
    sequence = LabeledSequence.open(detection_site.train_recording, load_rig(detection_site.rig), DatasetSplit.ALL)
    assert sample_sequence(sequence, 30).frame_indices.tolist() == [*range(10), *range(100, 110), *range(200, 210)]
