"""`trainer.evaluate --report` on a classification rig."""

import json
import re
import shutil
from typing import NamedTuple

import numpy as np
import pytest

from testing.commands import invoke_checked, invoke_expect_failure
from testing.rigs import create_classification_rig, write_rig


class Report(NamedTuple):
    stdout: str
    results: dict
    page: str
    image_sizes: dict


@pytest.fixture(scope="module")
def report(classification_site, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    rig = write_rig(tmp_path_factory.mktemp("rig") / "rig.yaml", create_classification_rig(name="<b>$x^$ & co"))
    options = ("--rig", rig, "--model", classification_site.model, "--data", classification_site.object_set)
    process = invoke_checked("trainer.evaluate", *options, "--all-first-views", "--report", directory)
    return Report(
        stdout=process.stdout,
        results=json.loads((directory / "report.json").read_bytes()),
        page=(directory / "index.html").read_text(encoding="utf-8"),
        image_sizes={path.name: path.stat().st_size for path in directory.glob("*.png")},
    )


def test_metrics_are_also_printed(report):
    assert "class accuracy" in report.stdout
    assert report.stdout.count("(the rig's threshold)") == 1


def test_page_references_every_plot(report):
    expected_files = ["accuracy.png", "confusion.png", "importance.png", "matches.png", "retrieval.png"]
    assert re.findall('src="(.*?)"', report.page) == expected_files
    assert sorted(report.image_sizes) == expected_files
    assert min(report.image_sizes.values()) > 5000


def test_page_escapes_the_rig_name(report):
    assert "<b>" not in report.page
    assert "&lt;b&gt;$x^$ &amp; co" in report.page


def test_json_keys_are_stable(report):
    assert list(report.results) == [
        *("setting", "simulated", "measures", "thresholds", "classes"),
        *("confusion", "retrieval", "compared_objects", "results"),
    ]
    assert list(report.results["thresholds"][0]) == ["threshold", "labelled", "wrong", "unknown_labelled"]
    expected_result_keys = ["method", "views", "instance_accuracy", "class_accuracy", "against_learned"]
    assert list(report.results["results"][0]) == expected_result_keys


def test_confusion_matrix_counts_every_object_from_every_first_view(report):
    assert np.sum(report.results["confusion"], axis=1).tolist() == [16 * 4] * 4


@pytest.mark.parametrize("view_count", [1, 2, 3])
def test_oracle_is_an_upper_bound_on_all_methods(report, view_count):
    accuracies = {
        result["method"]: result["instance_accuracy"]
        for result in report.results["results"]
        if result["views"] == view_count
    }
    assert len(accuracies) == 5
    assert accuracies["oracle"] == max(accuracies.values())


def test_dataset_without_known_classes_is_rejected(classification_site, tmp_path):
    shutil.copytree(classification_site.object_set / "ball" / "test", tmp_path / "objects" / "marble" / "test")
    options = ("--rig", classification_site.rig, "--model", classification_site.model, "--data", tmp_path / "objects")

    error = invoke_expect_failure("trainer.evaluate", *options, "--report", tmp_path / "report")

    assert "--report requires objects of the model's classes" in error
