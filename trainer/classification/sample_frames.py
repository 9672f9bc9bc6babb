"""The images kept in a model directory, so that the model can be quantized and validated without its dataset."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

from edge.datasets.object_dataset import ObjectSample, format_view_filename
from edge.imaging.image_io import Size, write_image
from edge.inference.model_directory import CALIBRATION_FRAMES_DIRECTORY, CHECK_FRAMES_DIRECTORY
from trainer.classification.dataset import TrainValidationSplit, group_by_label

MIN_CHECK_IMAGE_COUNT = 48
MIN_CALIBRATION_IMAGE_COUNT = 96
IMAGES_PER_OBJECT = 4
JPEG_QUALITY = 80


def write_sample_frames(
    model_path: Path, split: TrainValidationSplit, camera_ids: Sequence[str], input_size: Size
) -> None:
    """Write validation images for engine validation, and training images for INT8 calibration."""
    for directory_name, samples, min_image_count in (
        (CHECK_FRAMES_DIRECTORY, split.validation, MIN_CHECK_IMAGE_COUNT),
        (CALIBRATION_FRAMES_DIRECTORY, split.training, MIN_CALIBRATION_IMAGE_COUNT),
    ):
        _write_object_dataset(model_path / directory_name, samples, min_image_count, camera_ids, input_size)


def _write_object_dataset(
    directory: Path, samples: Sequence[ObjectSample], min_image_count: int, camera_ids: Sequence[str], input_size: Size
) -> None:
    """Write objects with a view from every camera. For diversity, the source images cycle through the classes."""
    class_cycles = itertools.zip_longest(*group_by_label(samples).values())
    interleaved_samples = [sample for cycle in class_cycles for sample in cycle if sample is not None]
    camera_count = len(camera_ids)
    for image_index in range(math.ceil(min_image_count / camera_count) * camera_count):
        output_index, camera_index = divmod(image_index, camera_count)
        source = interleaved_samples[image_index // IMAGES_PER_OBJECT % len(interleaved_samples)]
        image = source.get_image(camera_ids[camera_index], input_size)
        write_image(directory / format_view_filename(f"sample{output_index}", camera_index), image, JPEG_QUALITY)
