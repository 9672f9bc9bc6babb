"""Multi-object tracking metrics (IDF1 and MOTA), computed with motmetrics."""

from collections.abc import Iterable, Sequence

import motmetrics
import numpy as np
from scipy.spatial.distance import cdist

from edge.datasets.labels import FrameLabels

MAX_MATCH_DISTANCE_M = 1.0


def score_tracks(frames: Iterable[tuple[FrameLabels, Sequence[int], np.ndarray]]) -> dict[str, float]:
    """Return IDF1 and MOTA in percent, and the number of identity switches.

    Each of `frames` has the ground truth, the predicted track ids, and their (n, 2) positions in meters.
    """
    accumulator = motmetrics.MOTAccumulator(auto_id=True)
    numeric_ids: dict[str, int] = {}
    for ground_truth, track_ids, positions in frames:
        distances_m = cdist(ground_truth.positions, np.reshape(positions, (-1, 2)))
        true_ids = [numeric_ids.setdefault(person_id, len(numeric_ids)) for person_id in ground_truth.ids]
        accumulator.update(true_ids, track_ids, np.where(distances_m <= MAX_MATCH_DISTANCE_M, distances_m, np.nan))
    metrics = motmetrics.metrics.create().compute(
        accumulator, metrics=["idf1", "mota", "num_switches"], return_dataframe=False
    )
    return {"IDF1": 100 * metrics["idf1"], "MOTA": 100 * metrics["mota"], "switches": metrics["num_switches"]}
