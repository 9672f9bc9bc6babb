"""The detector's training hyperparameters, and the presets."""

import math
from typing import Annotated

from pydantic import Field

from edge.enums import SelectionScheme
from edge.inference.manifest import DetectionLayout
from trainer.core.config import TrainConfig
from trainer.models.detection_architecture import DetectionArchitecture
from trainer.options import Preset

PIXELS_PER_CELL = 20  # one floor cell costs the head about as much as this many pixels cost the encoder
MIN_STEPS = 600
STEPS_PER_SELECTOR_CLIP = 10
STEPS_PER_JOINT_CLIP = 6


class DetectionTrainConfig(TrainConfig):
    """Hyperparameters of detector training."""

    scheme: SelectionScheme = SelectionScheme.VIDEO
    clips_per_step: int = 2  # per device
    clip_length: int = 3  # in frames
    max_cameras: int = 5  # encoded per clip
    max_gigapixels: float | None = None  # the compute budget of the run; larger images and floors get fewer clips
    copy_paste_probability: Annotated[float, Field(alias="crowding")] = 0.6  # per clip

    @property
    def selector_clip_count(self) -> int:
        """The number of clips on which the selector is trained alone."""
        return max(self.steps // STEPS_PER_SELECTOR_CLIP, 1)

    @property
    def joint_clip_count(self) -> int:
        """The number of clips on which the selector and the head are trained jointly."""
        return self.steps // STEPS_PER_JOINT_CLIP

    def limit_compute(self, layout: DetectionLayout, camera_count: int) -> "DetectionTrainConfig":
        """Return a copy with `clips_per_step` and `steps` reduced to fit `max_gigapixels`.

        Training then takes about the same time on any rig.
        """
        if self.max_gigapixels is None:
            return self
        encoder_pixels = min(camera_count, self.max_cameras) * math.prod(layout.input_size)
        head_pixels = PIXELS_PER_CELL * math.prod(layout.grid.shape)
        clip_count = 1e9 * self.max_gigapixels / (self.clip_length * (encoder_pixels + head_pixels))
        clips_per_step = min(max(round(clip_count / self.steps), 1), self.clips_per_step)
        steps = min(max(round(clip_count / clips_per_step), MIN_STEPS), self.steps)
        return self.model_copy(update={"steps": steps, "clips_per_step": clips_per_step})


PRESETS = {
    Preset.LEAN: (
        DetectionArchitecture(
            stage_blocks=(1, 1, 1, 1), channel_keep_ratio=0.5, channels=8, head_width=32, recurrent_channels=8
        ),
        DetectionTrainConfig(steps=2400, max_gigapixels=8.4),
    ),
    # MVDet as the MVSelect paper configures it. It has no recurrent state, so a clip is one frame.
    Preset.PAPER: (
        DetectionArchitecture(
            dilated=True,
            max_pixels=1280 * 720,
            person_px=None,
            heights_m=(0,),
            channels=128,
            mean_pool=False,
            cell_m=0.1,
            margin=0,
            head_width=128,
            recurrent_channels=0,
        ),
        DetectionTrainConfig(
            steps=3600, clips_per_step=1, clip_length=1, learning_rate=1e-3, scheme=SelectionScheme.PER_FRAME
        ),
    ),
    # For simulated scenes: small enough to bundle with the package, and to train in a test.
    Preset.TINY: (
        DetectionArchitecture(
            backbone="test_resnet", person_px=40, channels=8, cell_m=0.25, head_width=32, recurrent_channels=8
        ),
        DetectionTrainConfig(pretrained=False, clips_per_step=1, learning_rate=4e-3, augmentation=0.3),
    ),
}
