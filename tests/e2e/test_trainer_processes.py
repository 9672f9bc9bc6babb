"""The trainer's commands as processes: a full disk, signals, and network peers."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import trimesh

from testing.assertions import read_directory_contents
from testing.commands import build_command_line, read_process_status, run_expect_failure, start_command
from testing.process_environment import FILE_SIZE_ERROR, NetworkTrace, limit_file_size
from testing.rigs import create_classification_rig, write_rig
from testing.servers import HOST, Server, find_free_port, wait_until


def is_process_running(pid):
    try:
        return "zombie" not in read_process_status(pid)["State"]
    except (FileNotFoundError, ProcessLookupError):
        return False


def list_child_pids(pid):
    return [int(child) for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()]


def test_full_disk_during_training_keeps_the_existing_model(detection_site, detection_model_copy):
    original_contents = read_directory_contents(detection_model_copy)
    options = ("--rig", detection_site.rig, "--data", detection_site.test_recording, "--model", detection_model_copy)
    stderr = run_expect_failure("trainer.train", *options, "--preset", "tiny", "--steps", 12, **limit_file_size(20_000))
    assert FILE_SIZE_ERROR in stderr.splitlines()[-1]
    assert read_directory_contents(detection_model_copy) == original_contents


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_render_workers_exit_with_their_parent(tmp_path, signal_number):
    mesh_directory = tmp_path / "cad"
    mesh_directory.mkdir()
    trimesh.creation.box().export(mesh_directory / "box.stl")
    rig = write_rig(tmp_path / "bench.yaml", create_classification_rig())
    output_directory = tmp_path / "dataset"
    options = ("--rig", rig, "--meshes", mesh_directory, "--output", output_directory, "--variants", 5000)
    with start_command("trainer.render", *options) as process:
        wait_until(lambda: any(output_directory.glob("*/*/*")), "the first rendered image", 60)
        worker_pids = list_child_pids(process.pid)
        process.send_signal(signal_number)
        process.wait(10)
    assert worker_pids
    wait_until(lambda: not any(map(is_process_running, worker_pids)), "the workers to exit")


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_trainer_contacts_only_the_model_hub(detection_site, tmp_path):
    trace = NetworkTrace(tmp_path)
    hub_port = find_free_port()
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    env |= trace.env | {"HF_ENDPOINT": f"http://{HOST}:{hub_port}", "HF_HOME": str(tmp_path / "hub")}

    def run_traced(module, *options):
        command = build_command_line(module, "--rig", detection_site.rig, "--model", tmp_path / "model", *options)
        return subprocess.run([*trace.prefix, *command], env=env, capture_output=True, text=True, timeout=600)

    training_options = ("--data", detection_site.test_recording, "--steps", 12)
    training = run_traced("trainer.train", *training_options, "--preset", "tiny")
    assert training.returncode == 0, training.stderr
    export = run_traced("export.build_engines")
    assert export.returncode == 0, export.stderr
    assert trace.read_peer_addresses() == set()

    # The default preset downloads a pretrained backbone, which this hub does not have.
    with Server([sys.executable, "-m", "http.server", "--bind", HOST, str(hub_port)], hub_port, tmp_path):
        assert run_traced("trainer.train", *training_options).returncode != 0
    assert trace.read_peer_addresses() == {(HOST, hub_port)}
