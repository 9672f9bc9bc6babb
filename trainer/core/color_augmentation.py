"""Random color transforms, used by the augmentation of both tasks."""

import numpy as np

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])  # ITU-R BT.601

# Ranges and probabilities at strength 1.
SATURATION_CHANGE_RANGE = (-0.6, 0.4)
LOG_EXPOSURE_RANGE = (-0.6, 0.35)
LOG_CHANNEL_GAIN_RANGE = (-0.12, 0.12)
BLACK_LEVEL_RANGE = (-20, 20)
CHANNEL_PERMUTATION_PROBABILITY = 0.3


def sample_color_matrix(strength: float, rng: np.random.Generator, *, permute_channels: bool) -> np.ndarray:
    """Sample a (3, 4) affine RGB transform that changes saturation, color cast, exposure and black level.

    With `permute_channels`, the transform sometimes also permutes the color channels, which changes hues.
    """
    saturation = 1 + strength * rng.uniform(*SATURATION_CHANGE_RANGE)
    channel_mix = saturation * np.eye(3) + (1 - saturation) * LUMA_WEIGHTS
    log_gains = rng.uniform(*LOG_EXPOSURE_RANGE) + rng.uniform(*LOG_CHANNEL_GAIN_RANGE, 3)
    gains = np.exp(strength * log_gains)
    if permute_channels and rng.random() < CHANNEL_PERMUTATION_PROBABILITY * strength:
        channel_mix = rng.permutation(channel_mix)
    black_level = strength * rng.uniform(*BLACK_LEVEL_RANGE)
    return np.column_stack([gains[:, None] * channel_mix, np.full(3, black_level)])
