"""Group floor cells by the set of cameras that see them, so that coverage is computed per group and not per cell."""

from typing import NamedTuple

import numpy as np


class CellGroups(NamedTuple):
    """A partition of cells in which all cells of a group are visible to the same cameras."""

    camera_masks: np.ndarray  # (groups, cameras) bool, in lexicographic order: the cameras that see each group
    group_indices: np.ndarray  # (cells,): the group of each cell
    cell_counts: np.ndarray  # (groups,)


def group_cells_by_cameras(visibility: np.ndarray) -> CellGroups:
    """Partition the cells of a (cameras, cells) boolean `visibility` array."""
    packed_masks = np.packbits(visibility.T, axis=1)  # shorter rows sort faster
    unique_masks, group_indices, cell_counts = np.unique(packed_masks, axis=0, return_inverse=True, return_counts=True)
    camera_masks = np.unpackbits(unique_masks, axis=1, count=len(visibility)).astype(bool)
    return CellGroups(camera_masks, group_indices.ravel(), cell_counts)
