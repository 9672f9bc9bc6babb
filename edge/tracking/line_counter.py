"""Detect crossings of counting lines, with hysteresis.

A track crosses a line when it moves from more than `HYSTERESIS_M` on one side to more than `HYSTERESIS_M` on the other,
and its last intersection with the line was between the endpoints.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edge.config.regions import CountingLine
from edge.tracking.track_table import TrackTable

HYSTERESIS_M = 0.2

Direction = Literal["in", "out"]

# The state of a track is a (4, lines) array with these rows:
#   distance_m       the signed distance from the line, positive on the `in` side; NaN before the first position
#   line_parameter   the position along the line, from 0 at its start to 1 at its end
#   side             the side on which the track was last beyond the hysteresis: 1, -1, or 0 if it has not been yet
#   is_on_segment    1 if the last intersection with the line was between its endpoints, otherwise 0
INITIAL_STATE = (np.nan, 0, 0, 0)


@dataclass(frozen=True)
class LineCrossing:
    """One track's crossing of one line."""

    line_name: str
    track_id: int
    direction: Direction


class LineCounter:
    """Keeps the side of each of `lines` that each track is on."""

    def __init__(self, lines: Sequence[CountingLine]) -> None:
        starts = np.reshape([line.start for line in lines], (-1, 2))
        directions = np.reshape([line.end for line in lines], (-1, 2)) - starts
        self._line_names = [line.name for line in lines]
        self._normals = np.reshape([line.inward_normal for line in lines], (-1, 2))
        self._normal_offsets = (starts * self._normals).sum(axis=1)
        self._tangents = directions / np.square(directions).sum(axis=1, keepdims=True)  # of length 1 / line length
        self._tangent_offsets = (starts * self._tangents).sum(axis=1)
        self._states = TrackTable(np.repeat(np.array(INITIAL_STATE)[:, None], len(lines), axis=1))

    def update(self, track_ids: np.ndarray, positions: np.ndarray) -> list[LineCrossing]:
        """Record the (n, 2) `positions` of the (n,) distinct `track_ids`, and return the crossings they complete."""
        distances_m = positions @ self._normals.T - self._normal_offsets
        line_parameters = positions @ self._tangents.T - self._tangent_offsets
        previous_states = self._states.get_rows(track_ids).swapaxes(0, 1)
        previous_distances_m, previous_parameters, previous_sides, is_on_segment = previous_states

        # Interpolate the intersection of each step that changes the sign of the distance.
        intersects = np.isfinite(previous_distances_m) & ((distances_m > 0) != (previous_distances_m > 0))
        start_distances_m = previous_distances_m[intersects]
        start_parameters = previous_parameters[intersects]
        step_fractions = start_distances_m / (start_distances_m - distances_m[intersects])
        intersections = start_parameters + step_fractions * (line_parameters[intersects] - start_parameters)
        is_on_segment[intersects] = (intersections >= 0) & (intersections <= 1)

        sides = np.where(np.abs(distances_m) > HYSTERESIS_M, np.sign(distances_m), previous_sides)
        self._states.set_rows(track_ids, np.stack([distances_m, line_parameters, sides, is_on_segment], axis=1))
        has_crossed = (sides * previous_sides < 0) & (is_on_segment > 0)
        return [
            LineCrossing(
                self._line_names[line_index], int(track_ids[row]), "in" if sides[row, line_index] > 0 else "out"
            )
            for row, line_index in np.argwhere(has_crossed)
        ]

    def remove_tracks(self, track_ids: np.ndarray) -> None:
        """Clear the stored sides of `track_ids`, so that their next position completes no crossing."""
        self._states.delete_rows(track_ids)
