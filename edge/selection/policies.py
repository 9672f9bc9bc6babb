"""View selection policies. A policy scores every camera; the loop takes the highest-scoring one that is allowed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

RECENCY_DECAY_S = 0.5  # the time constant of `SelectionState.recency`


@dataclass(frozen=True)
class SelectionState:
    """The state of a tick before one selection. The trainer adds a leading episode axis to the arrays."""

    used_mask: np.ndarray  # (cameras,) bool: already selected on this tick
    idle_s: np.ndarray  # (cameras,): the time since the last tick that used each camera; infinite if none has
    max_views: int

    @property
    def recency(self) -> np.ndarray:
        """(cameras,): 1 for a camera that has just been used, decaying exponentially to 0."""
        return np.exp(-self.idle_s / RECENCY_DECAY_S)

    def build_context(self, use_state: bool = True) -> np.ndarray:
        """Return the selector's `context` input: `used_mask`, `recency`, and 1 / the number of remaining views.

        Without `use_state`, the recency is zero, so the context has no information about earlier ticks.
        """
        remaining_views = self.max_views - self.used_mask.sum(axis=-1, keepdims=True)
        features = [self.used_mask, self.recency * use_state, 1 / remaining_views]
        return np.concatenate(features, axis=-1, dtype=np.float32)


Policy = Callable[[SelectionState], np.ndarray]  # returns (cameras,) scores
Selector = Callable[[np.ndarray, bool], np.ndarray]  # (context, use_state) -> (cameras,) Q-values


def create_learned_policy(selector: Selector, get_loss_scale: Callable[[], float]) -> Policy:
    """Score each camera by its Q-value divided by the loss scale: the expected reduction in loss per person."""

    def score_cameras(state: SelectionState) -> np.ndarray:
        return selector(state.build_context(), True) / get_loss_scale()

    return score_cameras


def create_per_frame_policy(selector: Selector, get_loss_scale: Callable[[], float], seed: int) -> Policy:
    """Select as in the MVSelect paper: a random first view, then by Q-values that depend on this tick's views only."""
    random_policy = create_random_policy(seed)

    def score_cameras(state: SelectionState) -> np.ndarray:
        if not state.used_mask.any():
            return random_policy(state)
        return selector(state.build_context(use_state=False), False) / get_loss_scale()

    return score_cameras


def score_by_idle_time(state: SelectionState) -> np.ndarray:
    """Prefer the least recently used camera. This is the round-robin policy."""
    return state.idle_s


def score_by_idle_rank(state: SelectionState) -> np.ndarray:
    """Prefer the least recently used camera, by its rank in round-robin order. This is the coverage policy.

    Ranks differ by 1 at any tick rate, which exceeds the usual decoding penalty. The order is therefore that of round
    robin unless the coverage constraint or a high `decoding_price` overrides it.
    """
    round_robin_order = np.argsort(-state.idle_s, kind="stable")
    return -np.argsort(round_robin_order).astype(float)


def create_random_policy(seed: int) -> Policy:
    """Score the cameras uniformly at random."""
    rng = np.random.default_rng(seed)

    def score_cameras(state: SelectionState) -> np.ndarray:
        return rng.random(len(state.used_mask))

    return score_cameras


def create_fixed_policy(camera_ids: Sequence[str], best_subsets: Sequence[Sequence[str]]) -> Policy:
    """Prefer the best fixed subset of `max_views` cameras; `best_subsets[n]` has n + 1 camera ids.

    An unavailable camera is replaced by the one that appears in the most subsets.
    """
    membership = np.array([[camera_id in subset for camera_id in camera_ids] for subset in best_subsets], float)
    scores = membership + membership.mean(axis=0) / 2

    def score_cameras(state: SelectionState) -> np.ndarray:
        return scores[min(state.max_views, len(scores)) - 1]

    return score_cameras
