"""The coverage constraint: all floor that an available camera sees must be observed at least once per period.

The floor is reduced to constraints, each a set of cameras of which at least one must be used in every period. A
minimum set cover of the constraints gives the shortest feasible period, and an earliest-deadline-first test gives the
cameras that a policy may select without missing a deadline.

Sets of cameras are (cameras,) boolean masks. `idle_s` is the time since each camera was last used, and is 0 for
cameras that the current tick has used.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from edge.geometry.cell_groups import group_cells_by_cameras

MIN_AREA_M2 = 0.5  # a smaller area creates no constraint
MIN_PRIORITY_AREA_M2 = 0.2
MAX_SEARCH_STEPS = 5000  # of the set cover search; a large rig then uses the best cover so far
TIME_TOLERANCE_S = 1e-3
PLAN_CACHE_SIZE = 128


@dataclass(frozen=True)
class _CoverPlan:
    constraints: np.ndarray  # (constraints, cameras) bool: one camera of each row must be used
    assignments: np.ndarray  # (cover_size, constraints) bool: the constraints assigned to each camera of the cover

    @property
    def cover_size(self) -> int:
        return len(self.assignments)


class CoveragePlanner:
    """Restricts camera selection so that the floor is covered periodically.

    Args:
        visibility: (cameras, cells) bool: the floor cells that each camera sees.
        cell_area_m2: The area of one cell.
        max_views: The number of views per tick.
        target_period_s: The period to keep, if `max_views` allows it.
        priority_cells: (cells,) bool: cells to observe on every tick, as long as one view is left for the others.
        requires_spare_view: If True, `priority_cells` are ignored while they would take all `max_views`.
    """

    def __init__(
        self,
        visibility: np.ndarray,
        cell_area_m2: float,
        max_views: int,
        target_period_s: float,
        priority_cells: np.ndarray | None = None,
        *,
        requires_spare_view: bool = False,
    ) -> None:
        groups = group_cells_by_cameras(visibility)
        priority_weights = np.zeros(visibility.shape[1]) if priority_cells is None else priority_cells
        self._camera_masks = groups.camera_masks
        self._areas_m2 = groups.cell_counts * cell_area_m2
        self._total_area_m2 = max(float(self._areas_m2.sum()), 1e-9)
        self._priority_areas_m2 = np.bincount(groups.group_indices, priority_weights) * cell_area_m2
        self._max_views = max_views
        self._target_period_s = target_period_s
        self._requires_spare_view = requires_spare_view
        self._build_cached_plan = functools.lru_cache(maxsize=PLAN_CACHE_SIZE)(self._build_plan)

    def compute_covered_fraction(self, camera_mask: np.ndarray) -> float:
        """Return the fraction of the floor that at least one camera in `camera_mask` sees."""
        return float(self._areas_m2 @ (self._camera_masks @ camera_mask)) / self._total_area_m2

    def compute_period_s(self, available_mask: np.ndarray, tick_s: float) -> float:
        """Return the target period, or the shortest one that the available cameras can keep if that is longer."""
        cover_size = self._get_floor_plan(available_mask).cover_size
        tick_count = math.ceil(cover_size / self._count_spare_views(available_mask))
        return max(self._target_period_s, tick_count * tick_s)

    def count_priority_views(self, available_mask: np.ndarray) -> int:
        """Return the minimum number of available cameras that see the priority cells."""
        return self._get_priority_plan(available_mask).cover_size

    def compute_allowed_mask(
        self, available_mask: np.ndarray, idle_s: np.ndarray, remaining_views: int, tick_s: float
    ) -> np.ndarray:
        """Return the cameras that may be selected next, with `remaining_views` left on this tick including that one.

        A tick's first views go to the priority cells and its spare views to the deadlines. Cameras that serve both
        are preferred.
        """
        spare_views = self._count_spare_views(available_mask)
        feasible_mask = self._compute_feasible_mask(available_mask, idle_s, min(remaining_views, spare_views), tick_s)
        plan = self._get_priority_plan(available_mask)
        if self._is_priority_ignored(available_mask):
            return feasible_mask
        is_unmet = ~(plan.constraints @ (idle_s == 0))
        if not np.count_nonzero(is_unmet):
            return feasible_mask
        views_still_required = _find_unmet_assignments(plan, is_unmet).any(axis=2).sum(axis=1)
        priority_mask = views_still_required == views_still_required.min()
        combined_mask = priority_mask & feasible_mask
        if combined_mask.any():
            return combined_mask
        return priority_mask if remaining_views > spare_views else feasible_mask

    def _is_priority_ignored(self, available_mask: np.ndarray) -> bool:
        return self._requires_spare_view and self.count_priority_views(available_mask) >= self._max_views

    def _count_spare_views(self, available_mask: np.ndarray) -> int:
        """Return the number of views per tick that are not reserved for the priority cells."""
        if self._max_views >= np.count_nonzero(available_mask) or self._is_priority_ignored(available_mask):
            return self._max_views
        return max(self._max_views - self.count_priority_views(available_mask), 1)

    def _compute_feasible_mask(
        self, available_mask: np.ndarray, idle_s: np.ndarray, remaining_views: int, tick_s: float
    ) -> np.ndarray:
        """Return the cameras after which every deadline can still be met or, if there are none, the least late ones.

        The test is whether the cameras of the cover, in earliest-deadline-first order, fit into the views that remain.
        Deadlines are measured in views after the next one.
        """
        plan = self._get_floor_plan(available_mask)
        period_s = self.compute_period_s(available_mask, tick_s)
        constraint_ages_s = np.where(plan.constraints, idle_s, np.inf).min(axis=1)
        remaining_ticks = np.maximum(np.floor((period_s + TIME_TOLERANCE_S - constraint_ages_s) / tick_s), 0)
        deadlines = remaining_views - 1 + self._count_spare_views(available_mask) * remaining_ticks
        is_urgent = deadlines < plan.cover_size
        if not np.count_nonzero(is_urgent):
            return available_mask
        unmet_assignments = _find_unmet_assignments(plan, is_urgent)
        cover_deadlines = np.sort(np.where(unmet_assignments, deadlines[is_urgent], np.inf).min(axis=2), axis=1)
        total_lateness = np.maximum(np.arange(plan.cover_size) + 1 - cover_deadlines, 0).sum(axis=1)
        unused_mask = available_mask & (idle_s > 0)
        return unused_mask & (total_lateness == total_lateness[unused_mask].min())

    def _get_floor_plan(self, available_mask: np.ndarray) -> _CoverPlan:
        return self._build_cached_plan(available_mask.tobytes(), False)

    def _get_priority_plan(self, available_mask: np.ndarray) -> _CoverPlan:
        return self._build_cached_plan(available_mask.tobytes(), True)

    def _build_plan(self, available_mask_bytes: bytes, is_priority: bool) -> _CoverPlan:
        camera_masks = self._camera_masks & np.frombuffer(available_mask_bytes, bool)
        if is_priority:
            constraints = _find_constraints(camera_masks, self._priority_areas_m2, MIN_PRIORITY_AREA_M2)
        else:
            constraints = _find_constraints(camera_masks, self._areas_m2, MIN_AREA_M2)
        cover = _solve_set_cover(constraints)
        # Each constraint is assigned to the first camera of the cover that satisfies it.
        cover_indices = constraints[:, cover].argmax(axis=1) if cover else np.zeros(0, int)
        return _CoverPlan(constraints, cover_indices == np.arange(len(cover))[:, None])


def _find_unmet_assignments(plan: _CoverPlan, constraint_mask: np.ndarray) -> np.ndarray:
    """Return (cameras, cover_size, masked constraints): the assignments left unmet after selecting each camera."""
    return ~plan.constraints[constraint_mask].T[:, None] & plan.assignments[:, constraint_mask]


def _find_constraints(camera_masks: np.ndarray, areas_m2: np.ndarray, min_area_m2: float) -> np.ndarray:
    """Return the minimal camera sets that leave at least `min_area_m2` unobserved when all their cameras are idle.

    `camera_masks` is (groups, cameras) and `areas_m2` is (groups,). The result has the smallest sets first.
    """
    bitmasks = camera_masks @ (1 << np.arange(camera_masks.shape[1], dtype=np.uint64))
    is_visible = bitmasks != 0
    is_candidate = is_visible & (areas_m2 > 0)
    constraint_indices = []
    for group_index in np.argsort(camera_masks.sum(axis=1), kind="stable"):
        if not is_candidate[group_index]:
            continue
        bitmask = bitmasks[group_index]
        is_subset = is_visible & (bitmasks & ~bitmask == 0)
        if areas_m2[is_subset].sum() >= min_area_m2:
            constraint_indices.append(group_index)
            is_superset = bitmasks & bitmask == bitmask  # implied by this constraint
            is_candidate &= ~is_superset
    return camera_masks[constraint_indices]


def _solve_set_cover(constraints: np.ndarray) -> list[int]:
    """Return the fewest camera indices that satisfy all `constraints`, by depth-first branch and bound.

    The greedy choice is explored first, so the result is good even if `MAX_SEARCH_STEPS` ends the search.
    """
    best_cover = np.flatnonzero(constraints.any(axis=0)).tolist()
    stack: list[tuple[list[int], np.ndarray]] = [([], constraints)]
    for _ in range(MAX_SEARCH_STEPS):
        if not stack:
            break
        cover, unmet = stack.pop()
        if cover:
            unmet = unmet[~unmet[:, cover[-1]]]
        if len(unmet) == 0:
            best_cover = min(best_cover, cover, key=len)
        elif len(cover) + 1 < len(best_cover):
            candidates = np.flatnonzero(unmet[0])  # branch on the constraint with the fewest cameras
            candidates = candidates[np.argsort(unmet[:, candidates].sum(axis=0), kind="stable")]
            stack += [([*cover, int(camera_index)], unmet) for camera_index in candidates]
    return best_cover
