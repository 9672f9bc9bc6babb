"""Training hyperparameters and presets for classification."""

import math

import numpy as np

from trainer.core.config import TrainConfig
from trainer.models.mvcnn_architecture import ClassificationArchitecture
from trainer.options import Preset, Reinforcing

STEPS_PER_OBJECT = 0.7
MIN_DEFAULT_STEPS = 200
MAX_DEFAULT_STEPS = 2500
BASE_PRETRAINED_LR_RATIO = 0.1  # at MIN_DEFAULT_STEPS
MAX_PRETRAINED_LR_RATIO = 0.4


class ClassificationTrainConfig(TrainConfig):
    """Training hyperparameters of a classifier, stored under `training` in the manifest.

    Attributes:
        steps: Optimizer steps; 0 derives the number from the dataset size.
        objects_per_step: Batch size per device.
        views_per_object: Number of randomly chosen views in each training sample.
    """

    steps: int = 0
    learning_rate: float = 1e-3
    augmentation: float = 1
    objects_per_step: int = 16
    views_per_object: int = 3

    def scale_to_dataset(self, object_count: int) -> "ClassificationTrainConfig":
        """Return a copy with `steps` and `pretrained_lr_ratio` set for `object_count` training objects.

        A small dataset gets few steps and a low backbone learning rate, which preserves the pretrained features.
        """
        steps = self.steps or int(np.clip(STEPS_PER_OBJECT * object_count, MIN_DEFAULT_STEPS, MAX_DEFAULT_STEPS))
        lr_ratio = min(BASE_PRETRAINED_LR_RATIO * math.sqrt(steps / MIN_DEFAULT_STEPS), MAX_PRETRAINED_LR_RATIO)
        return self.model_copy(update={"steps": steps, "pretrained_lr_ratio": lr_ratio})


PRESETS = {
    Preset.LEAN: (ClassificationArchitecture(), ClassificationTrainConfig()),
    Preset.MVCNN: (
        ClassificationArchitecture(reinforcing=Reinforcing.OFF, integrating=False),
        ClassificationTrainConfig(),
    ),
    Preset.PAPER: (ClassificationArchitecture(input_px=224), ClassificationTrainConfig()),
    # Needs no download and trains within a test. Intended for rendered shapes that are easy to distinguish.
    Preset.TINY: (
        ClassificationArchitecture(backbone="test_resnet", input_px=64, match_size=32),
        ClassificationTrainConfig(pretrained=False, steps=400, learning_rate=3e-3, augmentation=0.5),
    ),
}
