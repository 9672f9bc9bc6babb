"""Adds objects to a gallery, from live cameras or from a dataset. A gallery is an object dataset of cropped views."""

import logging
from contextlib import suppress
from pathlib import Path

from edge.config.rig import ClassificationRig
from edge.datasets.object_dataset import UNKNOWN_CLASS, ObjectDataset, format_view_filename
from edge.enums import Split
from edge.errors import FewviewError
from edge.imaging.image_io import read_image
from edge.imaging.preprocessing import CropPreprocessor
from edge.recording.object_capture import (
    create_object_name,
    iter_captures,
    prepare_object_dataset,
    validate_label,
    write_object,
)

logger = logging.getLogger(__name__)

MAX_SIDE_PX = 512  # No model has a larger input.


def enroll_dataset(rig: ClassificationRig, gallery_directory: Path, dataset_directory: Path) -> int:
    """Add the training split of a dataset, except the class `unknown`, and return the number of objects added.

    Objects that are already in the gallery are skipped with a warning.
    """
    dataset = ObjectDataset.from_rig(rig, dataset_directory, Split.TRAIN)
    samples = [sample for sample in dataset.samples if sample.label != UNKNOWN_CLASS]
    camera_ids = prepare_object_dataset(gallery_directory, rig, is_cropped=True)
    added_count = 0
    for sample in samples:
        class_directory = gallery_directory / sample.label
        first_camera_index = camera_ids.index(next(iter(sample.files)))
        if (class_directory / format_view_filename(sample.name, first_camera_index)).exists():
            logger.warning("Skipped %s of class %s, which is already enrolled.", sample.name, sample.label)
            continue
        crops = {
            camera_id: sample.preprocessors[camera_id].extract_crop(read_image(Path(file)), MAX_SIDE_PX)
            for camera_id, file in sample.files.items()
        }
        write_object(class_directory, sample.name, camera_ids, crops)
        added_count += 1
    return added_count


def enroll_captures(
    rig: ClassificationRig, gallery_directory: Path, label: str, max_count: int | None, interval_s: float | None
) -> int:
    """Capture views of one object from the live cameras, and return the number of captures added.

    Args:
        rig: The rig.
        gallery_directory: The gallery, created if necessary.
        label: The object's label.
        max_count: The number of captures; None to continue until Ctrl-C or the end of standard input.
        interval_s: The time between captures; None to capture on each line of standard input.
    """
    label = validate_label(label)
    camera_ids = prepare_object_dataset(gallery_directory, rig, is_cropped=True)
    added_count = 0
    with suppress(KeyboardInterrupt):
        for images in iter_captures(rig, max_count, interval_s):
            crops = {
                camera.id: CropPreprocessor(camera.crop).extract_crop(images[camera.id], MAX_SIDE_PX)
                for camera in rig.cameras
            }
            object_name = create_object_name(label)
            write_object(gallery_directory / label, object_name, camera_ids, crops)
            logger.info("Captured %s.", object_name)
            added_count += 1
    if not added_count:
        raise FewviewError("Nothing was captured. Press Enter for each pose, or give --every-s.")
    return added_count
