"""Floor positions of simulated people: a social force model, or interpolated trajectories."""

import bisect
import itertools
from collections.abc import Iterator

import numpy as np
import shapely

from edge.datasets.labels import FrameLabels, Labels
from edge.errors import FewviewError
from edge.geometry.floor import Floor

AREA_PER_PERSON_M2 = 18
MIN_DEFAULT_PERSON_COUNT = 4
OUTER_MARGIN_M = 1.5  # People also walk this far outside `floor.area`, so that they enter and leave it.
OBSTACLE_CLEARANCE_M = 0.3  # From a person's center to an obstacle.
GOAL_CANDIDATE_COUNT = 40
ARRIVAL_RADIUS_M = 0.5
SPEED_RANGE_M_PER_S = (0.7, 1.6)
PAUSE_RANGE_S = (-6, 8)  # At a goal. A negative sample means no pause.
REPULSION_RADIUS_M = 0.9
REPULSION_GAIN_PER_S = 5
RELAXATION_TIME_S = 0.25
MAX_TIME_STEP_S = 0.1
DISTANCE_EPSILON_M = 1e-6
FRAME_INDEX_EPSILON = 1e-9


def get_default_person_count(floor: Floor) -> int:
    """Return a crowd size proportional to the area of `floor`."""
    area_m2 = floor.polygon.buffer(OUTER_MARGIN_M / 2).area
    return max(MIN_DEFAULT_PERSON_COUNT, round(area_m2 / AREA_PER_PERSON_M2))


class WalkableRegion:
    """The bounding box of the floor, extended by `OUTER_MARGIN_M`, minus the obstacles."""

    def __init__(self, floor: Floor, rng: np.random.Generator) -> None:
        self._min_xy = np.min(floor.area, axis=0) - OUTER_MARGIN_M
        self._max_xy = np.max(floor.area, axis=0) + OUTER_MARGIN_M
        obstacles = shapely.union_all([shapely.Polygon(obstacle.polygon) for obstacle in floor.obstacles])
        self._blocked_area = obstacles.buffer(OBSTACLE_CLEARANCE_M)
        # The extra centimeter keeps a projected position strictly outside the blocked area.
        self._free_area = shapely.box(*self._min_xy, *self._max_xy) - obstacles.buffer(OBSTACLE_CLEARANCE_M + 0.01)
        self._rng = rng
        shapely.prepare(self._blocked_area)

    def sample_positions(self, position_count: int) -> np.ndarray:
        """Return (position_count, 2) random positions outside the obstacles."""
        return self.resolve_collisions(self._rng.uniform(self._min_xy, self._max_xy, (position_count, 2)))

    def sample_goal(self, position: np.ndarray) -> np.ndarray:
        """Return a random goal reachable from `position` in a straight line, or `position` if no candidate is."""
        candidates = self._rng.uniform(self._min_xy, self._max_xy, (GOAL_CANDIDATE_COUNT, 2))
        paths = shapely.linestrings(np.stack(np.broadcast_arrays(position, candidates), axis=1))
        reachable_goals = candidates[~shapely.intersects(self._blocked_area, paths)]
        return next(iter(reachable_goals), position)

    def resolve_collisions(self, positions: np.ndarray) -> np.ndarray:
        """Return a copy of (people, 2) `positions`, with those inside an obstacle moved to the nearest free point."""
        is_blocked = shapely.contains_xy(self._blocked_area, *positions.T)
        segments = shapely.shortest_line(self._free_area, shapely.points(positions[is_blocked]))
        resolved_positions = positions.copy()
        resolved_positions[is_blocked] = shapely.get_coordinates(segments)[::2]
        return resolved_positions


def simulate_crowd(floor: Floor, person_count: int, fps: float, seed: int) -> Iterator[FrameLabels]:
    """Yield the positions and ids of `person_count` people for each frame, indefinitely.

    This is a social force model: people walk to random goals, repel each other, and sometimes pause at a goal.
    A person who reaches a goal outside `floor.area` is assigned a new id.
    """
    rng = np.random.default_rng(seed)
    region = WalkableRegion(floor, rng)
    positions = region.sample_positions(person_count)
    goals = np.reshape([region.sample_goal(position) for position in positions], (person_count, 2))
    speeds = rng.uniform(*SPEED_RANGE_M_PER_S, (person_count, 1))
    remaining_pause_s = np.zeros(person_count)
    velocities = np.zeros((person_count, 2))
    id_generator = (f"{seed}-{index}" for index in itertools.count())
    person_ids = list(itertools.islice(id_generator, person_count))
    steps_per_frame = int(np.ceil(1 / fps / MAX_TIME_STEP_S))
    time_step_s = 1 / fps / steps_per_frame
    while True:
        for _ in range(steps_per_frame):
            goal_offsets = goals - positions
            goal_distances = np.linalg.norm(goal_offsets, axis=1, keepdims=True)
            has_arrived = goal_distances[:, 0] < ARRIVAL_RADIUS_M
            for index in np.flatnonzero(has_arrived):
                if not floor.contains(positions[index], OUTER_MARGIN_M / 3):
                    person_ids[index] = next(id_generator)
            new_pause_s = rng.uniform(*PAUSE_RANGE_S, person_count)
            remaining_pause_s = np.where(has_arrived, new_pause_s, remaining_pause_s - time_step_s)

            is_walking = (remaining_pause_s <= 0)[:, None]
            goal_velocities = goal_offsets / (goal_distances + DISTANCE_EPSILON_M) * speeds * is_walking
            repulsion = _compute_repulsion(positions)
            tangential_repulsion = repulsion[:, ::-1] * (1, -1)  # Deflects people who meet head-on.
            target_velocities = goal_velocities + REPULSION_GAIN_PER_S * repulsion + tangential_repulsion
            velocities += (target_velocities - velocities) * min(time_step_s / RELAXATION_TIME_S, 1)

            unconstrained_positions = positions + velocities * time_step_s
            positions = region.resolve_collisions(unconstrained_positions)
            has_collided = (positions != unconstrained_positions).any(axis=1)
            for index in np.flatnonzero(has_arrived | has_collided):
                goals[index] = region.sample_goal(positions[index])
        yield FrameLabels(positions, tuple(person_ids))


def _compute_repulsion(positions: np.ndarray) -> np.ndarray:
    """Return the (people, 2) sum of linear repulsions from the neighbors within `REPULSION_RADIUS_M`."""
    offsets = positions[:, None] - positions
    distances = np.linalg.norm(offsets, axis=-1, keepdims=True) + DISTANCE_EPSILON_M
    return (offsets / distances * np.maximum(REPULSION_RADIUS_M - distances, 0)).sum(axis=1)


def interpolate_trajectories(labels: Labels, labels_fps: float, fps: float) -> Iterator[FrameLabels]:
    """Resample `labels` from `labels_fps` to `fps` by linear interpolation, from the first label to the last.

    A person who is absent from the next labeled frame keeps their position until that frame.
    """
    frame_indices = sorted(labels)
    if not frame_indices or not all(all(frame_labels.ids) for frame_labels in labels.values()):
        raise FewviewError("--trajectories requires labels with an id for every person.")
    for output_index in itertools.count():
        source_index = frame_indices[0] + output_index * labels_fps / fps
        if source_index > frame_indices[-1] + FRAME_INDEX_EPSILON:
            return
        interval_index = bisect.bisect_right(frame_indices, source_index + FRAME_INDEX_EPSILON) - 1
        start_index = frame_indices[interval_index]
        end_index = frame_indices[min(interval_index + 1, len(frame_indices) - 1)]
        fraction = (source_index - start_index) / max(end_index - start_index, 1)
        start = labels[start_index]
        end_position_by_id = dict(zip(labels[end_index].ids, labels[end_index].positions, strict=True))
        end_positions = [
            end_position_by_id.get(person_id, position)
            for person_id, position in zip(start.ids, start.positions, strict=True)
        ]
        displacements = np.array(end_positions).reshape(-1, 2) - start.positions
        yield FrameLabels(start.positions + fraction * displacements, start.ids)
