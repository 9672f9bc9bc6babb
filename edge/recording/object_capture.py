"""Captures the views of objects from a classification rig's live cameras, and adds them to an object dataset."""

import itertools
import logging
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError

from edge.config.fields import Name
from edge.config.rig import ClassificationRig
from edge.datasets.object_dataset import ObjectDatasetSettings, format_view_filename, get_default_split
from edge.enums import Split
from edge.errors import FewviewError
from edge.imaging.image_io import encode_image
from edge.imaging.preprocessing import Preprocessor
from edge.runtime.cameras import open_cameras
from edge.utils.files import list_visible_entries, write_atomic
from edge.utils.validation import get_first_error_message
from edge.video.camera_group import CameraGroup

logger = logging.getLogger(__name__)

CAPTURE_DEADLINE_S = 2.0
STARTUP_RETRY_COUNT = 10
STARTUP_RETRY_DELAY_S = 1.0
UNUSED_TARGET_SIZE = (0, 0)  # the base Preprocessor returns the native size for any target size


def validate_label(text: str) -> str:
    """Return `text` as a class label, or raise FewviewError if it cannot name a directory of an object dataset."""
    try:
        label = TypeAdapter(Name).validate_python(text)
    except ValidationError as error:
        raise FewviewError(f"--label is used as a directory name, so {get_first_error_message(error)}.") from None
    if label.lower() in [split.value for split in Split]:
        raise FewviewError(f"--label `{label}` is reserved for the directory of a dataset split. Choose another label.")
    return label


def prepare_object_dataset(directory: Path, rig: ClassificationRig, is_cropped: bool) -> list[str]:
    """Create or update the dataset's settings to include the cameras of `rig`. Return its camera ids in view order.

    Raises:
        FewviewError: The existing dataset differs in `is_cropped`, or has no camera in common with `rig`.
    """
    if directory.is_dir() and list_visible_entries(directory):
        settings = ObjectDatasetSettings.read(directory)
    else:
        settings = ObjectDatasetSettings(cropped=is_cropped)
    if settings.cropped != is_cropped:
        existing_type, new_type = ("uncropped", "cropped") if is_cropped else ("cropped", "uncropped")
        raise FewviewError(
            f"{directory} holds {existing_type} images, and the new images are {new_type}. Choose another directory."
        )
    if settings.cameras and not set(settings.cameras) & set(rig.camera_ids):
        raise FewviewError(
            f"{directory} holds views from the cameras {', '.join(settings.cameras)}, none of which is in this rig. "
            "Choose another directory."
        )
    camera_ids = list(dict.fromkeys([*settings.cameras, *rig.camera_ids]))
    if camera_ids != settings.cameras:
        settings.model_copy(update={"cameras": camera_ids}).write(directory)
    return camera_ids


def create_object_name(label: str) -> str:
    """Return `label` followed by the local date and time, to the millisecond."""
    return f"{label}-{datetime.now().strftime('%Y%m%d-%H%M%S-%f')[:-3]}"


def write_object(
    directory: Path, object_name: str, camera_ids: Sequence[str], images: Mapping[str, np.ndarray]
) -> None:
    """Write all views of one object into `directory`, or none of them if writing fails or is interrupted.

    Args:
        camera_ids: The dataset's camera ids in view order, from `prepare_object_dataset`.
        images: The RGB views, by camera id.
    """
    paths = {
        camera_id: directory / format_view_filename(object_name, camera_ids.index(camera_id)) for camera_id in images
    }
    for path in paths.values():
        if path.exists():
            raise FewviewError(f"{path} already exists. Remove that object's images to replace them.")
    try:
        for camera_id, path in paths.items():
            write_atomic(path, encode_image(path.suffix, images[camera_id]), is_private=True)
    except BaseException:
        for path in paths.values():
            path.unlink(missing_ok=True)
        raise


def iter_captures(
    rig: ClassificationRig, max_count: int | None, interval_s: float | None
) -> Iterator[dict[str, np.ndarray]]:
    """Yield up to `max_count` captures, each with every camera's uncropped image by camera id.

    A capture is taken every `interval_s` or, if that is None, for each line on standard input. A capture that lacks
    a view is logged and skipped.
    """
    preprocessors = dict.fromkeys(rig.camera_ids, Preprocessor())
    with open_cameras(rig, preprocessors, CAPTURE_DEADLINE_S) as cameras:
        _wait_for_all_cameras(cameras)
        attempts = (_capture_views(cameras) for _ in _iter_triggers(interval_s))
        yield from itertools.islice(filter(None, attempts), max_count)


def capture_objects(
    rig: ClassificationRig,
    output_directory: Path,
    label: str,
    max_count: int | None,
    interval_s: float | None,
    split: Split | None,
) -> int:
    """Add captures to the object dataset in `output_directory`, until they end or a stop signal arrives.

    Args:
        label: The objects' class, from `validate_label`.
        max_count: See `iter_captures`.
        interval_s: See `iter_captures`.
        split: The split to add to. If None, `get_default_split` assigns each object.

    Returns:
        The number of objects of `label` that the dataset then contains.

    Raises:
        FewviewError: Nothing was captured.
    """
    camera_ids = prepare_object_dataset(output_directory, rig, is_cropped=False)
    view_pattern = format_view_filename("*", camera_ids.index(rig.camera_ids[0]))
    initial_count = len(list((output_directory / label).glob(f"*/{view_pattern}")))
    object_count = initial_count
    with suppress(KeyboardInterrupt, SystemExit):
        for images in iter_captures(rig, max_count, interval_s):
            split_directory = output_directory / label / (split or get_default_split(object_count)).value
            object_name = create_object_name(label)
            write_object(split_directory, object_name, camera_ids, images)
            logger.info("Captured %s in %s.", object_name, split_directory)
            object_count += 1
    if object_count == initial_count:
        raise FewviewError("Nothing was captured. Press Enter for each object, or give --every-s.")
    return object_count


def _wait_for_all_cameras(cameras: CameraGroup) -> None:
    retry_count = 0
    while faults := _describe_faults(cameras):
        if retry_count == STARTUP_RETRY_COUNT:
            raise FewviewError(f"Capturing an object requires a view from every camera, but {faults}.")
        time.sleep(STARTUP_RETRY_DELAY_S)
        retry_count += 1


def _iter_triggers(interval_s: float | None) -> Iterator[None]:
    """Yield every `interval_s` or, if that is None, for each line on standard input."""
    if interval_s is None:
        logger.info("Position an object, and press Enter to capture it. Press Ctrl-D to finish.")
        yield from (None for _ in sys.stdin)
        return
    while True:
        next_trigger_s = time.monotonic() + interval_s
        yield
        time.sleep(max(next_trigger_s - time.monotonic(), 0))


def _capture_views(cameras: CameraGroup) -> dict[str, np.ndarray] | None:
    """Return every camera's current image, or log a warning and return None if any is missing."""
    images = {}
    if frame_set := cameras.get_frame_set_at(time.monotonic(), CAPTURE_DEADLINE_S / 2):
        for camera_id in frame_set.camera_ids:
            image = frame_set.get_image(camera_id, UNUSED_TARGET_SIZE)
            if image is not None:
                images[camera_id] = image
    missing_camera_ids = [camera_id for camera_id in cameras.streams if camera_id not in images]
    if missing_camera_ids:
        reason = _describe_faults(cameras) or f"no frame from {', '.join(missing_camera_ids)}"
        logger.warning("Capture skipped: %s.", reason)
        return None
    return images


def _describe_faults(cameras: CameraGroup) -> str:
    """Return a description of every camera fault; empty if there is none."""
    fault_reasons = cameras.get_fault_reasons()
    return "; ".join(f"{camera_id} is unavailable ({reason})" for camera_id, reason in fault_reasons.items() if reason)
