"""`trainer.train` on a classification rig."""

import json
import shutil

import pytest
import safetensors.torch
import torch

from edge.inference.model_directory import WEIGHTS_FILE, ModelDirectory
from testing.commands import invoke_checked, invoke_expect_failure
from testing.rigs import create_classification_rig, write_rig


def load_weights(model_path):
    return safetensors.torch.load(ModelDirectory.open(model_path).read_file(WEIGHTS_FILE))


def test_trained_classifier_is_accurate(classification_site, tmp_path):
    model_options = ("--rig", classification_site.rig, "--model", tmp_path / "model")
    data_options = ("--data", classification_site.object_set)

    output = invoke_checked("trainer.train", *model_options, *data_options, "--preset", "tiny", "--steps", 60).stdout
    metrics = json.loads(invoke_checked("trainer.evaluate", *model_options, *data_options, "--json").stdout)

    for selection in ("4 of 4 views, all", "2 of 4 views, learned", "2 of 4 views, fixed", "2 of 4 views, random"):
        assert selection in output
    assert metrics["engine"] == "torch fp32"
    assert metrics["instance_accuracy"] > 90
    assert metrics["labelled"] > 85
    assert metrics["unknown_labelled"] < 50  # 6 to 13, depending on the seed
    assert metrics["map"] > 90


def test_renamed_cameras_are_rejected_until_the_selector_is_retrained(classification_site, tmp_path):
    rig_content = create_classification_rig()
    for camera in rig_content["cameras"]:
        camera["id"] += " renamed"
    model_path = shutil.copytree(classification_site.model, tmp_path / "model")
    model_options = ("--rig", write_rig(tmp_path / "rig.yaml", rig_content), "--model", model_path)
    data_options = ("--data", classification_site.object_set)
    assert "--selector-only" in invoke_expect_failure("edge.run", *model_options)

    invoke_checked("trainer.train", *model_options, *data_options, "--selector-only", "--steps", 30)

    metrics = json.loads(invoke_checked("trainer.evaluate", *model_options, *data_options, "--json").stdout)
    assert metrics["class_accuracy"] > 97
    old_weights = load_weights(classification_site.model)
    new_weights = load_weights(model_path)
    changed_modules = {key.split(".")[0] for key in old_weights if not torch.equal(old_weights[key], new_weights[key])}
    assert changed_modules == {"selector"}


def test_selector_only_rejects_new_classes(classification_site, tmp_path):
    shutil.copytree(classification_site.object_set / "ball", tmp_path / "objects" / "marble")
    options = ("--rig", classification_site.rig, "--init", classification_site.model, "--model", tmp_path / "model")

    error = invoke_expect_failure("trainer.train", *options, "--data", tmp_path / "objects", "--selector-only")

    assert "was not trained on: marble" in error


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--scheme", "video"), "Remove --scheme"),
        (("--reinforcing", "off", "--reinforce-after", 2), "Remove --reinforce-after"),
    ],
)
def test_classification_rig_rejects_inapplicable_flags(classification_site, flags, message):
    assert message in invoke_expect_failure("trainer.train", "--rig", classification_site.rig, "--data", "x", *flags)


def test_detection_rig_rejects_classification_flags():
    error = invoke_expect_failure("trainer.train", "--rig", "terrace", "--data", "x", "--input-px", 64)
    assert "Remove --input-px" in error
