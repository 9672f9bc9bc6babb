"""The view selection loop that both tasks share. Live runs, replays, evaluation and reports all run through it."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from edge.config.regions import CountingLine
from edge.enums import PolicyName
from edge.imaging.image_io import Size
from edge.selection.policies import (
    Policy,
    SelectionState,
    create_fixed_policy,
    create_random_policy,
    score_by_idle_time,
)
from edge.video.frame_set import FrameSet

ResultT = TypeVar("ResultT")

# (available_mask, state) -> (camera_index, is_forced); is_forced means that a constraint overrode the policy
CameraChooser = Callable[[np.ndarray, SelectionState], tuple[int, bool]]


@dataclass(frozen=True)
class SelectionConfig:
    """The settings of a selection loop."""

    max_views: int  # per tick
    policy: PolicyName = PolicyName.LEARNED
    seed: int = 0
    coverage_s: float = 1.0  # the target coverage period
    decoding_price: float = 1.0  # a multiplier of the task's default decoding penalty
    tick_s: float = 0.1  # the expected tick interval, used until intervals have been measured
    lines: Sequence[CountingLine] = ()  # to be observed on every tick
    is_simulated: bool = False  # simulated images have no sensor noise, so a repeated image is not a fault


class MultiViewModel(Protocol):
    """A task network that consumes one view at a time: a `Detector` or a `Classifier`."""

    camera_ids: list[str]
    input_size: Size

    def add_view(self, camera_index: int, image: np.ndarray) -> None:
        """Encode `image`, and add it to the views of the current tick."""


class ViewSelection(NamedTuple):
    """The views that one tick selected and encoded."""

    camera_indices: list[int]  # in order of selection
    forced_count: int  # the number of selections on which a constraint overrode the policy
    available_mask: np.ndarray  # the available cameras, without those whose image turned out to be unusable


class SelectionLoop(ABC, Generic[ResultT]):
    """On each tick, selects and encodes up to `config.max_views` views, one at a time."""

    def __init__(self, model: MultiViewModel, config: SelectionConfig) -> None:
        self.config = config
        self.input_size = model.input_size
        self._model = model
        self._recent_selections: deque[list[int]] = deque([[], []], maxlen=2)

    @abstractmethod
    def run_tick(self, frame_set: FrameSet) -> ResultT | None:
        """Select views from `frame_set`, and run the model on them. Return None if no camera has a usable image."""

    def predict_next_cameras(self, frame_set: FrameSet) -> list[str]:
        """Return the ids of the cameras that the next tick will probably select, so that they can be prefetched.

        `frame_set` describes the next tick; its images are not read. By default, the prediction is the cameras that
        both of the last two ticks selected.
        """
        older_indices, newer_indices = self._recent_selections
        return [self._model.camera_ids[camera_index] for camera_index in older_indices if camera_index in newer_indices]

    @property
    def fault_reasons(self) -> Mapping[str, str]:
        """The reason, by camera id, for each camera that is masked because of its image content."""
        return {}

    def _should_stop_early(self) -> bool:
        """Return True if the views encoded so far on this tick are sufficient."""
        return False

    def _get_usable_image(self, frame_set: FrameSet, camera_id: str) -> np.ndarray | None:
        return frame_set.get_image(camera_id, self.input_size)

    def _select_views(
        self, frame_set: FrameSet, available_mask: np.ndarray, idle_s: np.ndarray, choose_camera: CameraChooser
    ) -> ViewSelection:
        """Select and encode this tick's views. A camera with an unusable image is replaced by the next choice."""
        camera_ids = self._model.camera_ids
        max_views = self.config.max_views
        available_mask = available_mask.copy()
        state = SelectionState(np.zeros(len(camera_ids), bool), idle_s, max_views)
        selected_indices: list[int] = []
        forced_count = 0
        while len(selected_indices) < max_views:
            candidate_indices = (available_mask & ~state.used_mask).nonzero()[0]
            if len(candidate_indices) == 0 or (selected_indices and self._should_stop_early()):
                break
            if len(candidate_indices) > max_views - len(selected_indices):
                camera_index, is_forced = choose_camera(available_mask, state)
            else:  # every candidate will be used, so the policy need not run
                camera_index = int(candidate_indices[0])
                is_forced = False
            image = self._get_usable_image(frame_set, camera_ids[camera_index])
            if image is None:
                available_mask[camera_index] = False
                continue
            self._model.add_view(camera_index, image)
            state.used_mask[camera_index] = True
            selected_indices.append(camera_index)
            forced_count += is_forced
        self._recent_selections.append(selected_indices)
        return ViewSelection(selected_indices, forced_count, available_mask)

    def _create_baseline_policy(self, best_subsets: Sequence[Sequence[str]]) -> Policy | None:
        """Return the configured policy if it is a baseline, which ignores image content; otherwise None."""
        if self.config.policy is PolicyName.FIXED:
            return create_fixed_policy(self._model.camera_ids, best_subsets)
        if self.config.policy is PolicyName.ROUND_ROBIN:
            return score_by_idle_time
        if self.config.policy is PolicyName.RANDOM:
            return create_random_policy(self.config.seed)
        return None

    def _get_backlogs_s(self, frame_set: FrameSet, camera_mask: np.ndarray) -> np.ndarray:
        """Return (cameras,): the duration of video to decode for each camera in `camera_mask`, and 0 for the others."""
        cameras = zip(self._model.camera_ids, camera_mask, strict=True)
        return np.array([frame_set.get_backlog_s(camera_id) if is_set else 0 for camera_id, is_set in cameras])


def find_masked_argmax(values: np.ndarray, mask: np.ndarray) -> int:
    """Return the index of the largest of `values` where `mask` is True, or 0 if it is True nowhere."""
    indices = mask.nonzero()[0]
    return int(indices[values[indices].argmax()]) if len(indices) else 0
