"""Torch datasets of augmented multi-view samples. They are unbounded, and an index always gives the same sample."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, get_worker_info

from edge.datasets.object_dataset import UNKNOWN_CLASS, ObjectSample
from edge.imaging.image_io import Size
from trainer.classification.augmentation import augment_view, sample_augmentation_hint, synthesize_empty_view
from trainer.classification.dataset import TrainValidationSplit, group_by_label
from trainer.models.mvcnn import AUGMENTATION_HINT_SIZE

MAX_IMAGE_CACHE_BYTES = 2**30
EMPTY_SAMPLE_PROBABILITY = 0.04  # that the object is removed from all views
EMPTY_VIEW_PROBABILITY = 0.02  # that it is removed from a single view
ANNEALING_START_PROGRESS = 0.7
FINAL_AUGMENTATION_RATIO = 0.3


class MultiViewSample(NamedTuple):
    """Some views of one object. After collation, every field has a leading batch dimension."""

    frames: Tensor  # (views, height, width, 3) uint8
    camera_indices: Tensor  # (views,)
    visibility_mask: Tensor  # (views,) bool: True if the view contains the object
    augmentation_hint: Tensor  # (2,): see `sample_augmentation_hint`
    label: Tensor  # class index


class MultiViewDataset(Dataset[MultiViewSample]):
    """Base class that reads, caches and augments the images of an object."""

    def __init__(self, classes: Sequence[str], input_size: Size) -> None:
        self._class_indices = {label: class_index for class_index, label in enumerate(classes)}
        self._input_size = input_size
        self._image_cache: dict[tuple[ObjectSample, str], np.ndarray] = {}

    def _load_image(self, sample: ObjectSample, camera_id: str) -> np.ndarray:
        image = self._image_cache.get((sample, camera_id))
        if image is None:
            image = sample.get_image(camera_id, self._input_size)
            is_worker_process = get_worker_info() is not None
            if len(self._image_cache) * image.nbytes < MAX_IMAGE_CACHE_BYTES and not is_worker_process:
                self._image_cache[sample, camera_id] = image
        return image

    def _create_sample(
        self,
        sample: ObjectSample,
        camera_indices: np.ndarray,
        strength: float,
        allow_flip: bool,
        rng: np.random.Generator,
    ) -> MultiViewSample:
        """Load and augment the views at `camera_indices`. A `strength` of 0 disables augmentation."""
        camera_ids = list(sample.preprocessors)
        images = [self._load_image(sample, camera_ids[camera_index]) for camera_index in camera_indices]
        visibility_mask = np.ones(len(camera_indices), bool)
        augmentation_hint = np.zeros(AUGMENTATION_HINT_SIZE, np.float32)
        if strength:
            view_draws = rng.random(len(camera_indices))
            removal_probability = 1 if rng.random() < EMPTY_SAMPLE_PROBABILITY else EMPTY_VIEW_PROBABILITY
            visibility_mask = view_draws > removal_probability
            augmentation_hint = sample_augmentation_hint(strength, allow_flip, rng)
            for view_index, is_visible in enumerate(visibility_mask):
                image = images[view_index] if is_visible else synthesize_empty_view(images[view_index], rng)
                images[view_index] = augment_view(image, augmentation_hint, strength, rng)
        label = sample.label if visibility_mask.any() else UNKNOWN_CLASS
        fields = (np.stack(images), camera_indices, visibility_mask, augmentation_hint, self._class_indices[label])
        return MultiViewSample(*map(torch.as_tensor, fields))


class TrainingViewDataset(MultiViewDataset):
    """Class-balanced training samples. Each class cycles through its objects in a fixed random order.

    Args:
        split: Its training objects are sampled.
        input_size: The (width, height) of the images.
        seed: Seeds the order and the augmentation.
        augmentation_strength: Scales every augmentation.
        view_count: Number of randomly chosen views, which may be flipped. None gives all views in camera order.
        total_sample_count: The augmentation strength is annealed as the index approaches this value.
    """

    def __init__(
        self,
        split: TrainValidationSplit,
        input_size: Size,
        seed: int,
        augmentation_strength: float,
        view_count: int | None = None,
        total_sample_count: float = np.inf,
    ) -> None:
        super().__init__(split.classes, input_size)
        rng = np.random.default_rng(seed)
        self._samples_by_class = [
            [class_samples[index] for index in rng.permutation(len(class_samples))]
            for class_samples in group_by_label(split.training).values()
        ]
        self._seed = seed
        self._augmentation_strength = augmentation_strength
        self._view_count = view_count
        self._total_sample_count = total_sample_count

    def __getitem__(self, index: int) -> MultiViewSample:
        # A cycle has one object of every class, in a random class order.
        class_count = len(self._samples_by_class)
        cycle_index, index_in_cycle = divmod(index, class_count)
        class_order = np.random.default_rng([self._seed, cycle_index, 0]).permutation(class_count)
        class_samples = self._samples_by_class[class_order[index_in_cycle]]
        sample = class_samples[cycle_index % len(class_samples)]

        rng = np.random.default_rng([self._seed, index, 1])
        camera_indices = np.arange(len(sample.files))
        if self._view_count:
            camera_indices = rng.permutation(camera_indices)[: self._view_count]
        progress = index / self._total_sample_count
        annealing_ratio = float(np.interp(progress, [ANNEALING_START_PROGRESS, 1], [1, FINAL_AUGMENTATION_RATIO]))
        strength = self._augmentation_strength * annealing_ratio
        return self._create_sample(sample, camera_indices, strength, allow_flip=self._view_count is not None, rng=rng)


class ValidationViewDataset(MultiViewDataset):
    """All views of each validation object. The first pass over the objects is unaugmented; later ones are augmented."""

    def __init__(self, split: TrainValidationSplit, input_size: Size, augmentation_strength: float) -> None:
        super().__init__(split.classes, input_size)
        self._samples = split.validation
        self._augmentation_strength = augmentation_strength

    def __getitem__(self, index: int) -> MultiViewSample:
        pass_index, sample_index = divmod(index, len(self._samples))
        sample = self._samples[sample_index]
        strength = self._augmentation_strength if pass_index > 0 else 0
        camera_indices = np.arange(len(sample.files))
        return self._create_sample(sample, camera_indices, strength, allow_flip=False, rng=np.random.default_rng(index))
