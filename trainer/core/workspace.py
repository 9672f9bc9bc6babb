"""The working directory of a training run, and the replacement of the deployed model."""

import logging
import shutil
from pathlib import Path

from filelock import FileLock, Timeout

from edge.errors import FewviewError
from edge.inference.model_directory import (
    BUNDLED_MODEL_DIRECTORY,
    MANIFEST_FILE,
    PREVIOUS_SUFFIX,
    TRAINING_OUTPUT_DIRECTORY,
    TRAINING_SUFFIX,
    is_model_exported,
)
from edge.utils.files import write_atomic

logger = logging.getLogger(__name__)

CHECKPOINT_FILE = "checkpoint.safetensors"
DIGEST_FILE = "plan.txt"


class Workspace:
    """Keeps a run's files in `<destination>.training`, so that `destination` changes only when the run succeeds.

    Call `lock`, `begin` and `commit` in that order. The constructor raises a `FewviewError` if the run would replace
    anything other than a model.
    """

    def __init__(self, destination: Path) -> None:
        self.destination = destination.resolve()
        self._backup_directory = Path(f"{self.destination}{PREVIOUS_SUFFIX}")
        self._unexported_backup_directory = Path(f"{self.destination}.unexported{PREVIOUS_SUFFIX}")
        self._training_directory = Path(f"{self.destination}{TRAINING_SUFFIX}")
        self.checkpoint_path = self._training_directory / CHECKPOINT_FILE
        self.output_directory = self._training_directory / TRAINING_OUTPUT_DIRECTORY
        self._digest_path = self._training_directory / DIGEST_FILE
        self._lock = FileLock(self.destination.with_name(f".{self.destination.name}.lock"))

        _require_replaceable(self.destination, MANIFEST_FILE)
        _require_replaceable(self._backup_directory, MANIFEST_FILE)
        _require_replaceable(self._unexported_backup_directory, MANIFEST_FILE)
        _require_replaceable(self._training_directory, DIGEST_FILE)
        if self.destination == BUNDLED_MODEL_DIRECTORY:
            raise FewviewError(f"{self.destination} is the bundled demo model. Choose another --model.")

    def lock(self) -> None:
        """Lock the destination. Fail if its parent directory is not writable, or another run holds the lock."""
        self.destination.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            raise FewviewError(
                f"Another run is training {self.destination}. Wait for it, or choose another --model."
            ) from None

    def begin(self, digest: str, restart: bool) -> None:
        """Prepare the working directory for the run whose data and config have `digest`.

        An existing checkpoint is deleted if `restart` is set. Otherwise it must belong to a run with the same digest.
        """
        if self.checkpoint_path.is_file() and not restart and self._digest_path.read_text() != digest:
            raise FewviewError(
                f"{self._training_directory} contains an interrupted run with different data or settings. "
                "Repeat its command to resume it, or add --restart to discard it."
            )
        if restart:
            self.checkpoint_path.unlink(missing_ok=True)
        if (self.output_directory / MANIFEST_FILE).is_file() and not self.destination.exists():
            self._restore_backup(self._backup_directory)  # the last run was killed between the renames of `commit`
        shutil.rmtree(self.output_directory, ignore_errors=True)
        write_atomic(self._digest_path, digest.encode())

    def commit(self) -> None:
        """Move `output_directory` to the destination, keep the replaced model as a backup, and release the lock.

        `edge.run` uses the backup until the new model is exported, so an unexported model never overwrites an
        exported backup.
        """
        backup_directory = self._backup_directory
        if is_model_exported(backup_directory) and not is_model_exported(self.destination):
            backup_directory = self._unexported_backup_directory
        if (self.destination / MANIFEST_FILE).is_file():
            if backup_directory.exists():
                shutil.rmtree(backup_directory)
            self.destination.rename(backup_directory)
            logger.info("Moved the previous model to %s.", backup_directory)
        try:
            self.output_directory.rename(self.destination)
        except BaseException:
            self._restore_backup(backup_directory)
            raise
        shutil.rmtree(self._training_directory)
        self._lock.release()
        if is_model_exported(self._backup_directory):
            logger.info("edge.run uses %s until the new model is exported.", self._backup_directory)

    def _restore_backup(self, backup_directory: Path) -> None:
        if backup_directory.exists() and not self.destination.exists():
            backup_directory.rename(self.destination)


def _require_replaceable(path: Path, marker_filename: str) -> None:
    """Raise unless `path` is absent, an empty directory, or a directory that contains `marker_filename`."""
    if not path.exists() or (path / marker_filename).is_file():
        return
    if path.is_file() or any(path.iterdir()):
        raise FewviewError(f"{path} exists and is not a model directory. Move it, or choose another --model.")
