"""Temporal subsampling of a recording's frames."""

import numpy as np


def subsample_frame_indices(frame_indices: np.ndarray, min_gap: float) -> np.ndarray:
    """Keep each of the sorted `frame_indices` that is at least `min_gap` frames after the last one kept."""
    kept_indices = frame_indices[:1].tolist()
    for frame_index in frame_indices[1:].tolist():
        if frame_index - kept_indices[-1] >= min_gap:
            kept_indices.append(frame_index)
    return np.array(kept_indices, np.int64)
