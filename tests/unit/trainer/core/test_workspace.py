import shutil

import pytest

from edge.config.loading import load_rig
from edge.errors import FewviewError
from edge.inference.model_directory import BUNDLED_MODEL_DIRECTORY, ModelDirectory, resolve_runnable_model_path
from testing.golden import RELEASED_DIRECTORY
from trainer.core.workspace import Workspace


def save_model(path, label, is_exported):
    """Save a manifest whose `rig` is `label`."""
    manifest = ModelDirectory.open(RELEASED_DIRECTORY / "detection_model").manifest
    changes = {"rig": label, "graphs": manifest.graphs if is_exported else {}}
    ModelDirectory(path, manifest.model_copy(update=changes)).save_manifest()


def prepare_training_output(destination, label):
    workspace = Workspace(destination)
    workspace.begin(label, restart=False)
    save_model(workspace.output_directory, label, is_exported=False)
    return workspace


def get_runnable_label(destination):
    path = resolve_runnable_model_path(load_rig(str(RELEASED_DIRECTORY / "room.yaml")), destination)
    return ModelDirectory.open(path).manifest.rig


@pytest.fixture
def destination(tmp_path):
    save_model(tmp_path / "room", "deployed", is_exported=True)
    return tmp_path / "room"


def test_deployed_model_runs_until_its_successor_is_exported(destination, caplog):
    for label in ("first", "second", "third"):
        prepare_training_output(destination, label).commit()
        assert ModelDirectory.open(destination).manifest.rig == label
        assert get_runnable_label(destination) == "deployed"
    assert f"python -m export.build_engines --model {destination}" in caplog.text
    assert ModelDirectory.open(destination.with_name("room.unexported.previous")).manifest.rig == "second"

    save_model(destination, "third", is_exported=True)
    assert get_runnable_label(destination) == "third"
    prepare_training_output(destination, "fourth").commit()
    assert get_runnable_label(destination) == "third"


def test_deployed_model_runs_after_a_kill_between_the_renames(destination):
    prepare_training_output(destination, "first")
    destination.rename(destination.with_name("room.previous"))
    assert get_runnable_label(destination) == "deployed"
    Workspace(destination).begin("first", restart=False)
    assert get_runnable_label(destination) == "deployed"


def test_backup_does_not_replace_a_deleted_model(destination):
    prepare_training_output(destination, "first").commit()
    shutil.rmtree(destination)
    with pytest.raises(FileNotFoundError):
        get_runnable_label(destination)


def test_directory_with_other_files_is_rejected(tmp_path):
    (tmp_path / "notes.txt").write_text("user data")
    with pytest.raises(FewviewError, match="is not a model directory"):
        Workspace(tmp_path)


def test_bundled_model_is_rejected():
    with pytest.raises(FewviewError, match="is the bundled demo model"):
        Workspace(BUNDLED_MODEL_DIRECTORY)


def test_second_run_cannot_lock_the_same_destination(tmp_path):
    first_workspace = Workspace(tmp_path / "room")
    first_workspace.lock()
    with pytest.raises(FewviewError, match="Another run is training"):
        Workspace(tmp_path / "room").lock()


@pytest.mark.parametrize(
    ("digest", "restart", "keeps_checkpoint"), [("first", False, True), ("first", True, False), ("second", True, False)]
)
def test_checkpoint_is_kept_unless_restarting(tmp_path, digest, restart, keeps_checkpoint):
    workspace = Workspace(tmp_path / "room")
    workspace.begin("first", restart=False)
    workspace.checkpoint_path.touch()
    workspace.begin(digest, restart)
    assert workspace.checkpoint_path.exists() is keeps_checkpoint
