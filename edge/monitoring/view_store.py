"""Store what displacement detection knows about a camera, so that it survives a restart."""

import atexit
import io
import logging
import threading
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge.geometry.camera_model import Calibration
from edge.monitoring.view_features import IMAGE_HEIGHT, IMAGE_WIDTH, ViewFeatures
from edge.utils.files import write_atomic

logger = logging.getLogger(__name__)

WRITER_THREAD_NAME = "view-store"
FLUSH_TIMEOUT_S = 5.0


@dataclass(frozen=True)
class ViewState:
    """A camera's known images and its fault. Each history holds up to two different images, oldest first.

    Attributes:
        reference: The view for which the camera's calibration is valid.
        verified: The latest images that matched `reference`, directly or through earlier verified images.
        unverified: The latest images since then that neither matched nor showed a fault, as after a lighting change.
        fault_reason: The reason for which the camera is masked, or None.
    """

    reference: ViewFeatures | None = None
    verified: tuple[ViewFeatures, ...] = ()
    unverified: tuple[ViewFeatures, ...] = ()
    fault_reason: str | None = None


class ViewStore:
    """One camera's `ViewState` in a file. It is valid only for the pose of `calibration`, so recalibration resets it.

    Args:
        path: The .npz file.
        calibration: The camera's current calibration.
        is_read_only: Whether `save_state` does nothing.
    """

    def __init__(self, path: Path, calibration: Calibration, *, is_read_only: bool = False) -> None:
        self._path = path
        self._pose = np.array([calibration.rvec, calibration.tvec])
        self._is_read_only = is_read_only
        self._has_write_failed = False
        self._latest_state = ViewState()
        self._write_lock = threading.Lock()

    def load_state(self) -> ViewState:
        """Return the stored state, or an empty one if the file is missing, unreadable or for another pose."""
        try:
            with np.load(io.BytesIO(self._path.read_bytes())) as arrays:
                if not np.array_equal(arrays["pose"], self._pose):
                    return ViewState()
                (reference,) = _unpack_views(arrays, "reference")
                verified = _unpack_views(arrays, "verified")
                unverified = _unpack_views(arrays, "unverified")
                return ViewState(reference, verified, unverified, str(arrays["fault_reason"]) or None)
        except FileNotFoundError:
            return ViewState()
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            logger.warning("Cannot read %s (%s), so this camera's stored views are ignored.", self._path, error)
            return ViewState()

    def save_state(self, state: ViewState) -> None:
        """Write `state` in the background. A failure is logged once, and does not stop the run."""
        if not self._is_read_only:
            self._latest_state = state
            # A daemon thread cannot block the exit, even if a signal handler raises an exception inside `start`.
            threading.Thread(target=self._write_latest_state, name=WRITER_THREAD_NAME, daemon=True).start()

    def _write_latest_state(self) -> None:
        with self._write_lock:
            self._write_state(self._latest_state)

    def _write_state(self, state: ViewState) -> None:
        reference_views = (state.reference,) if state.reference else ()
        views_by_name = {"reference": reference_views, "verified": state.verified, "unverified": state.unverified}
        arrays = {"pose": self._pose, "fault_reason": np.array(state.fault_reason or "")}
        for name, views in views_by_name.items():
            arrays[f"{name}_gray"] = np.array([view.gray for view in views], np.uint8)
            arrays[f"{name}_lighting"] = np.array([view.lighting for view in views])
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, **arrays)
        try:
            write_atomic(self._path, content.getvalue(), is_private=True)
        except OSError as error:
            if not self._has_write_failed:
                logger.warning("Cannot write %s (%s), so a restart loses this camera's views.", self._path, error)
            self._has_write_failed = True


@atexit.register
def flush_view_stores() -> None:
    """Wait up to `FLUSH_TIMEOUT_S` for the writes that `ViewStore.save_state` has started."""
    deadline_s = time.monotonic() + FLUSH_TIMEOUT_S
    for thread in threading.enumerate():
        if thread.name == WRITER_THREAD_NAME and thread.is_alive():
            thread.join(max(deadline_s - time.monotonic(), 0))


def _unpack_views(arrays: np.lib.npyio.NpzFile, name: str) -> tuple[ViewFeatures, ...]:
    grays = arrays[f"{name}_gray"].reshape(-1, IMAGE_HEIGHT, IMAGE_WIDTH)
    return tuple(map(ViewFeatures, grays, arrays[f"{name}_lighting"]))
