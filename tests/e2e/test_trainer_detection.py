"""Detector training from end to end: accuracy, interruption, and several processes."""

import json
import subprocess

import pytest
import safetensors.torch
import torch

from edge.inference.model_directory import WEIGHTS_FILE
from testing.assertions import read_directory_contents
from testing.commands import (
    create_startup_env,
    invoke_checked,
    invoke_expect_failure,
    run_checked,
    start_command,
)
from testing.servers import HOST, find_free_port, wait_until

SAVE_WEIGHTS_PER_RANK = """
import os
if "RANK" in os.environ:
    import safetensors.torch
    from trainer.detection.selector_training import DetectionSelectorTrainer

    def train_and_save(self, train_jointly=DetectionSelectorTrainer.train_jointly):
        train_jointly(self)
        weights = {name: value.detach().contiguous() for name, value in self._network.named_parameters()}
        safetensors.torch.save_file(weights, f"rank{os.environ['RANK']}.safetensors")

    DetectionSelectorTrainer.train_jointly = train_and_save
"""


def test_trained_model_generalizes_and_keeps_its_accuracy_in_int8(detection_site, tmp_path):
    """This is the only test that trains a detector to an accuracy bound."""
    options = ("--rig", detection_site.rig, "--model", tmp_path / "room")
    training_options = ("--data", detection_site.train_recording, "--preset", "tiny", "--steps", 800)
    invoke_checked("trainer.train", *options, *training_options)
    evaluation_options = (*options, "--data", detection_site.test_recording, "--views", "all", "--json")
    torch_results = json.loads(invoke_checked("trainer.evaluate", *evaluation_options).stdout)
    invoke_checked("export.build_engines", *options)
    int8_results = json.loads(invoke_checked("trainer.evaluate", *evaluation_options).stdout)

    assert torch_results["engine"] == "torch fp32"
    assert int8_results["engine"] == "OpenVINO int8"
    assert int8_results["moda"] > 65  # 80 to 89, depending on the CPU; 600 steps give only about 73
    assert int8_results["moda"] == pytest.approx(torch_results["moda"], abs=3)


def test_killed_run_keeps_the_deployed_model_and_resumes_to_identical_weights(
    detection_site, detection_model_copy, tmp_path
):
    original_contents = read_directory_contents(detection_model_copy)
    options = ("--rig", detection_site.rig, "--data", detection_site.test_recording, "--preset", "tiny", "--steps", 40)
    checkpoint_path = tmp_path / "models/room.training/checkpoint.safetensors"
    with start_command("trainer.train", *options, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        wait_until(checkpoint_path.exists, "the first checkpoint", timeout_s=120)
        process.kill()
    assert read_directory_contents(detection_model_copy) == original_contents
    assert "add --restart" in invoke_expect_failure("trainer.train", *options, "--seed", 1, cwd=tmp_path)

    assert "Resuming after step 11 of 40" in run_checked("trainer.train", *options, cwd=tmp_path).stderr
    assert read_directory_contents(tmp_path / "models/room.previous") == original_contents
    assert not checkpoint_path.parent.exists()
    run_checked("trainer.train", *options, "--model", tmp_path / "uninterrupted")
    expected_weights = (tmp_path / "uninterrupted" / WEIGHTS_FILE).read_bytes()
    assert (detection_model_copy / WEIGHTS_FILE).read_bytes() == expected_weights


def test_two_processes_train_identical_weights(detection_site, tmp_path):
    launcher_options = ("--nproc-per-node", 2, "--master-addr", HOST, "--master-port", find_free_port())
    options = ("--rig", detection_site.rig, "--data", detection_site.test_recording, "--preset", "tiny", "--steps", 12)
    env = create_startup_env(tmp_path / "startup", SAVE_WEIGHTS_PER_RANK)
    env |= {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    arguments = (*launcher_options, "-m", "trainer.train", *options)
    result = run_checked("torch.distributed.run", *arguments, env=env, cwd=tmp_path)
    assert "2 x cpu" in result.stderr
    assert result.stdout.count("Saved") == 1

    saved_weights = safetensors.torch.load_file(tmp_path / "models/room" / WEIGHTS_FILE)
    for rank in (0, 1):
        rank_weights = safetensors.torch.load_file(tmp_path / f"rank{rank}.safetensors")
        assert {name.split(".")[0] for name in rank_weights} == {"detector", "selector"}
        torch.testing.assert_close(rank_weights, {name: saved_weights[name] for name in rank_weights}, rtol=0, atol=0)
