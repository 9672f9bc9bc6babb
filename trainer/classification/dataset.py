"""Object datasets as training data: the class list, and the split into training and validation objects."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge.config.rig import ClassificationRig
from edge.datasets.object_dataset import UNKNOWN_CLASS, ObjectDataset, ObjectSample, require_all_views
from edge.enums import Split
from edge.errors import FewviewError
from edge.imaging.image_io import get_image_size, read_image

VALIDATION_FRACTION = 0.08
MAX_VALIDATION_OBJECT_COUNT = 300
MIN_OBJECTS_PER_VALIDATED_CLASS = 3


@dataclass(frozen=True)
class TrainValidationSplit:
    """Training and validation objects.

    Attributes:
        classes: Class names in sorted order, followed by `unknown`.
        is_simulated: True if every source dataset is rendered.
    """

    classes: list[str]
    training: list[ObjectSample]
    validation: list[ObjectSample]
    is_simulated: bool

    @classmethod
    def load(cls, rig: ClassificationRig, data_directories: Sequence[Path]) -> "TrainValidationSplit":
        """Index the `train` split of each directory, and hold out a deterministic, stratified validation split."""
        datasets = [ObjectDataset.from_rig(rig, directory, Split.TRAIN) for directory in data_directories]
        samples = [sample for dataset in datasets for sample in dataset.samples]
        require_all_views(samples)
        samples_by_label = group_by_label(samples)
        known_classes = sorted(samples_by_label.keys() - {UNKNOWN_CLASS})
        if not known_classes:
            raise FewviewError(
                f"{data_directories[0]} contains only the class `{UNKNOWN_CLASS}`. Add a directory for each class."
            )

        rng = np.random.default_rng(0)
        validation_fraction = min(VALIDATION_FRACTION, MAX_VALIDATION_OBJECT_COUNT / len(samples))
        validation: list[ObjectSample] = []
        for class_samples in samples_by_label.values():
            if len(class_samples) >= MIN_OBJECTS_PER_VALIDATED_CLASS:
                validation_count = max(round(validation_fraction * len(class_samples)), 1)
                validation += [class_samples[index] for index in rng.permutation(len(class_samples))[:validation_count]]
        if all(sample.label == UNKNOWN_CLASS for sample in validation):
            largest_class_size = max(len(samples_by_label[label]) for label in known_classes)
            raise FewviewError(
                f"Too few objects to train and validate on: a class requires at least "
                f"{MIN_OBJECTS_PER_VALIDATED_CLASS} objects, or captures of one object in different poses, and the "
                f"largest has {largest_class_size}. About 20 per class work well."
            )

        validation_set = set(validation)
        return cls(
            classes=[*known_classes, UNKNOWN_CLASS],
            training=[sample for sample in samples if sample not in validation_set],
            validation=[validation[index] for index in rng.permutation(len(validation))],
            is_simulated=all(dataset.settings.simulated for dataset in datasets),
        )

    def compute_aspect_ratio(self) -> float:
        """Return the median width / height of the cameras' crops, measured on the first training object."""
        sample = self.training[0]
        crop_sizes = [
            sample.preprocessors[camera_id].compute_crop_size(get_image_size(read_image(Path(file))))
            for camera_id, file in sample.files.items()
        ]
        return float(np.median([width / height for width, height in crop_sizes]))


def group_by_label(samples: Sequence[ObjectSample]) -> dict[str, list[ObjectSample]]:
    """Group `samples` by class, preserving their order."""
    samples_by_label = defaultdict(list)
    for sample in samples:
        samples_by_label[sample.label].append(sample)
    return samples_by_label
