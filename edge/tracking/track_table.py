"""Per-track state keyed by track id, with vectorized access."""

import numpy as np


class TrackTable:
    """A mapping from track id to a row like `default_row`. An id that has no stored row maps to `default_row`.

    Rows are kept in one array, sorted by id, so that a tick reads and writes those of a crowd without a Python loop.
    Every `track_ids` argument is an (n,) integer array without duplicates, in any order.
    """

    def __init__(self, default_row: np.ndarray) -> None:
        # The last entry is a sentinel that holds the default row; a binary search always ends at or before it.
        self._track_ids = np.array([np.iinfo(np.int64).max])
        self._rows = default_row[None].copy()

    def __len__(self) -> int:
        return len(self._track_ids) - 1

    def get_rows(self, track_ids: np.ndarray) -> np.ndarray:
        """Return a copy of the rows of `track_ids`."""
        row_indices, is_stored = self._find_rows(track_ids)
        return self._rows.take(np.where(is_stored, row_indices, len(self)), axis=0)

    def set_rows(self, track_ids: np.ndarray, rows: np.ndarray) -> None:
        """Store one of `rows` for each of `track_ids`."""
        row_indices, is_stored = self._find_rows(track_ids)
        if not is_stored.all():
            merged_ids = np.sort(np.concatenate([self._track_ids, track_ids[~is_stored]]))
            self._rows = self.get_rows(merged_ids)
            self._track_ids = merged_ids
            row_indices = merged_ids.searchsorted(track_ids)
        self._rows[row_indices] = rows

    def delete_rows(self, track_ids: np.ndarray) -> None:
        """Delete the rows of `track_ids`. Ids that have none are ignored."""
        row_indices, is_stored = self._find_rows(track_ids)
        if is_stored.any():
            keep_mask = np.ones(len(self._track_ids), bool)
            keep_mask[row_indices[is_stored]] = False
            self._track_ids = self._track_ids[keep_mask]
            self._rows = self._rows.compress(keep_mask, axis=0)

    def _find_rows(self, track_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        row_indices = self._track_ids.searchsorted(track_ids)
        return row_indices, self._track_ids[row_indices] == track_ids
