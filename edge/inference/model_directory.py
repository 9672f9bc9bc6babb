"""Read model directories, and find the one that belongs to a rig."""

import json
import logging
import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import ValidationError

from edge.config.rig import ClassificationRig, DetectionRig, Rig
from edge.errors import FewviewError
from edge.inference.manifest import FORMAT_VERSION, ClassificationManifest, DetectionManifest, Manifest
from edge.utils.files import write_atomic
from edge.utils.hashing import compute_sha256

logger = logging.getLogger(__name__)

# Paths inside a model directory.
MANIFEST_FILE = "manifest.json"
WEIGHTS_FILE = "weights.safetensors"
REFERENCE_FILE = "reference.npz"
CHECK_FRAMES_DIRECTORY = "frames/check"
CALIBRATION_FRAMES_DIRECTORY = "frames/calibration"

MODELS_DIRECTORY = Path("models")
BUNDLED_MODEL_DIRECTORY = Path(__file__).resolve().parents[1] / "simulation" / "model"
PREVIOUS_SUFFIX = ".previous"  # the backup that training keeps of the model it replaces
TRAINING_SUFFIX = ".training"  # the workspace of an unfinished training run
TRAINING_OUTPUT_DIRECTORY = "model"  # in that workspace: the finished model, until it is moved to its destination

CHECKSUM_KEY = "checksum"  # covers the manifest's other keys; version 0.1.0 did not write it

ManifestT = TypeVar("ManifestT", bound=Manifest, covariant=True)
TaskManifestT = TypeVar("TaskManifestT", bound=Manifest)


@dataclass(frozen=True)
class ModelDirectory(Generic[ManifestT]):
    """A trained model on disk: its manifest, and the weights, graphs and sample frames that the manifest lists."""

    path: Path
    manifest: ManifestT

    @staticmethod
    def open(path: Path) -> "ModelDirectory[Manifest]":
        """Load the manifest of the model in `path`.

        Raises:
            FewviewError: The manifest is corrupt or modified, or has an invalid key or an unsupported format version.
        """
        return ModelDirectory(path, _read_manifest(path / MANIFEST_FILE))

    def require_task(self, manifest_type: type[TaskManifestT]) -> "ModelDirectory[TaskManifestT]":
        """Return this model narrowed to `manifest_type`; raise FewviewError if it is for the other task."""
        if not isinstance(self.manifest, manifest_type):
            rig_task = manifest_type.model_fields["task"].default
            raise FewviewError(f"{self.path} is a {self.manifest.task} model, but the rig's task is {rig_task}.")
        return ModelDirectory(self.path, self.manifest)

    def save_manifest(self) -> None:
        """Write the manifest and its checksum atomically."""
        content = json.loads(self.manifest.model_dump_json())
        content[CHECKSUM_KEY] = _compute_checksum(content)
        write_atomic(self.path / MANIFEST_FILE, json.dumps(content, indent=1, ensure_ascii=False).encode() + b"\n")

    def add_missing_checksum(self) -> None:
        """Save the manifest again if it has no checksum and the directory is writable."""
        if self.is_writable and CHECKSUM_KEY not in json.loads((self.path / MANIFEST_FILE).read_bytes()):
            self.save_manifest()
            logger.info("Added a checksum to %s.", self.path / MANIFEST_FILE)

    @property
    def is_writable(self) -> bool:
        """Whether files may be written to the directory. The bundled model is never modified."""
        return self.path.resolve() != BUNDLED_MODEL_DIRECTORY and os.access(self.path, os.W_OK)

    @property
    def export_command(self) -> str:
        """The shell command that exports this model's graphs."""
        return f"python -m export.build_engines --model {shlex.quote(str(self.path))}"

    def is_file_intact(self, name: str) -> bool:
        """Return True if the file at the relative path `name` exists and matches its hash in the manifest."""
        file_path = self.path / name
        return file_path.is_file() and compute_sha256(file_path.read_bytes()) == self.manifest.hashes.get(name)

    def read_file(self, name: str) -> bytes:
        """Return the content of the file at the relative path `name`; raise FewviewError if it is not intact."""
        if not self.is_file_intact(name):
            is_export_output = name.endswith((".onnx", REFERENCE_FILE))
            remedy = f"run: {self.export_command}" if is_export_output else "retrain."
            raise FewviewError(f"{self.path / name} is missing or corrupt. Copy the model directory again, or {remedy}")
        return (self.path / name).read_bytes()


def resolve_model_path(rig: Rig, model_path: Path | None) -> Path:
    """Return `model_path` (the --model option), or the rig's default model directory if it is None."""
    return model_path or MODELS_DIRECTORY / rig.name


def is_model_exported(path: Path) -> bool:
    """Return True if `path` has a valid manifest that lists ONNX graphs, which `edge.run` requires."""
    try:
        return bool(ModelDirectory.open(path).manifest.graphs)
    except (FewviewError, OSError):
        return False


def resolve_runnable_model_path(rig: Rig, model_path: Path | None) -> Path | None:
    """Return `model_path` (the --model option), or the model that training replaced if its successor cannot run yet.

    That is so until the new model is exported, and if training was killed between its two directory renames.
    """
    path = resolve_model_path(rig, model_path)
    backup_path = Path(f"{path.resolve()}{PREVIOUS_SUFFIX}")
    if not is_model_exported(backup_path):
        return model_path
    if (path / MANIFEST_FILE).is_file():
        model = ModelDirectory.open(path)
        if model.manifest.graphs:
            return model_path
        reason = f"has not been exported. To use it, restart after running: {model.export_command}"
    elif Path(f"{path.resolve()}{TRAINING_SUFFIX}", TRAINING_OUTPUT_DIRECTORY, MANIFEST_FILE).is_file():
        reason = "is missing, since training was interrupted. Repeat the training command."
    else:
        return model_path
    logger.warning("Running the previous model, %s. The new model in %s %s", backup_path, path, reason)
    return backup_path


def format_train_command(rig: Rig, model_path: Path | None) -> str:
    """Return the shell command that trains a model for `rig`. It never targets a backup or the bundled model."""
    data_placeholder = "<object set>" if isinstance(rig, ClassificationRig) else "<recording>"
    command = f"python -m trainer.train --rig {shlex.quote(rig.source)} --data {data_placeholder}"
    if model_path and model_path.resolve() != BUNDLED_MODEL_DIRECTORY:
        command += f" --model {shlex.quote(str(model_path).removesuffix(PREVIOUS_SUFFIX))}"
    return command


def find_detection_model(
    rig: DetectionRig, model_path: Path | None, *, simulated: bool
) -> ModelDirectory[DetectionManifest]:
    """Open the model for `rig`, and check that it matches the rig's cameras and floor.

    Args:
        rig: The rig that the model will run on.
        model_path: The --model option; None selects the rig's default directory, then the bundled model.
        simulated: Whether the input frames come from the simulator.
    """
    model = _open_model_for_rig(rig, model_path).require_task(DetectionManifest)
    manifest = model.manifest
    train_command = format_train_command(rig, model_path)
    if manifest.simulator_only and not simulated:
        raise FewviewError(
            f"The model in {model.path} was trained on simulated images only and does not work on real footage. "
            f"Train one: {train_command}"
        )
    if manifest.rig != rig.name and set(manifest.cameras) != set(rig.camera_ids):
        raise FewviewError(
            f"The model in {model.path} was trained for the cameras {', '.join(manifest.cameras)} of the rig "
            f"{manifest.rig}, but this rig has {', '.join(rig.camera_ids)}. Train one for them: {train_command}"
        )
    grid = manifest.layout.grid
    trained_area = grid.floor.polygon.buffer(grid.cell_m / 2)
    if not trained_area.covers(rig.floor.polygon):
        raise FewviewError(
            f"The model in {model.path} was trained for a different floor.area. Train one for this: {train_command}"
        )
    recalibrated_ids = [
        camera_id
        for camera_id, calibration in rig.calibrations.items()
        if manifest.cameras.get(camera_id, calibration) != calibration
    ]
    if recalibrated_ids:
        logger.info(
            "The calibration of %s has changed since training; the new one is used.", ", ".join(recalibrated_ids)
        )
    return model


def find_classification_model(
    rig: ClassificationRig, model_path: Path | None, *, allow_new_cameras: bool = False
) -> ModelDirectory[ClassificationManifest]:
    """Open the model for `rig`. Unless `allow_new_cameras` is set, it must have been trained with every camera."""
    model = _open_model_for_rig(rig, model_path).require_task(ClassificationManifest)
    new_camera_ids = [camera_id for camera_id in rig.camera_ids if camera_id not in model.manifest.cameras]
    if new_camera_ids and not allow_new_cameras:
        raise FewviewError(
            f"The model in {model.path} was trained without {', '.join(new_camera_ids)}. "
            f"Retrain its selector for these cameras: {format_train_command(rig, model_path)} --selector-only"
        )
    return model


def list_local_models() -> list[ModelDirectory[Manifest]]:
    """Open every model under ./models, except backups and training workspaces, followed by the bundled model."""
    paths = [manifest_path.parent for manifest_path in sorted(MODELS_DIRECTORY.glob(f"*/{MANIFEST_FILE}"))]
    active_paths = [path for path in paths if path.suffix not in (PREVIOUS_SUFFIX, TRAINING_SUFFIX)]
    return [ModelDirectory.open(path) for path in (*active_paths, BUNDLED_MODEL_DIRECTORY)]


def _open_model_for_rig(rig: Rig, model_path: Path | None) -> ModelDirectory[Manifest]:
    path = resolve_model_path(rig, model_path)
    if (path / MANIFEST_FILE).is_file():
        return ModelDirectory.open(path)
    if model_path is None and BUNDLED_MODEL_DIRECTORY.is_dir():
        bundled_model = ModelDirectory.open(BUNDLED_MODEL_DIRECTORY)
        if bundled_model.manifest.rig == rig.name:
            return bundled_model
    raise FewviewError(f"There is no model in {path}. Train one: {format_train_command(rig, model_path)}")


def _compute_checksum(content: dict[str, Any]) -> str:
    """Return a digest of `content` that ignores formatting. Key order counts: that of `cameras` is significant."""
    return compute_sha256(json.dumps(content, separators=(",", ":")).encode())


def _read_manifest(path: Path) -> Manifest:
    remedy = "Copy the model directory again, or retrain."
    corrupt_message = f"{path} is corrupt. {remedy}"
    try:
        content = json.loads(path.read_bytes())
        # The version is checked first: another version may have other keys.
        if content["version"] != FORMAT_VERSION:
            raise FewviewError(
                f"{path} has format version {content['version']!r}, but this fewview reads version {FORMAT_VERSION}. "
                "Use the fewview that wrote it, or train a new model."
            )
        stored_checksum = content.pop(CHECKSUM_KEY, None)
        manifest_type = ClassificationManifest if content["task"] == "classification" else DetectionManifest
        manifest = manifest_type.model_validate(content)
    except ValidationError as error:
        for detail in error.errors():
            if detail["type"] == "extra_forbidden":
                key = ".".join(map(str, detail["loc"]))
                raise FewviewError(f"{path} has the unknown key {key!r}. Remove it, or upgrade fewview.") from None
        raise FewviewError(corrupt_message) from None
    except (ValueError, KeyError, TypeError):
        raise FewviewError(corrupt_message) from None
    if stored_checksum not in (None, _compute_checksum(content)):
        raise FewviewError(f"{path} does not match its checksum, so it was edited or is corrupt. {remedy}")
    if errors := list(manifest.iter_errors()):
        raise FewviewError(f"{path} is invalid: {'; '.join(errors)}. {remedy}")
    return manifest
