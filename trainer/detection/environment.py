"""A vectorized view selection environment: it runs one encoded clip in parallel episodes with different cameras."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from edge.selection.policies import SelectionState
from trainer.detection.clips import Clip
from trainer.detection.losses import compute_cell_losses
from trainer.models.mvdet import MVDet, project_to_floor
from trainer.models.view_pooling import add_view_to_pool


@dataclass(frozen=True)
class EncodedClip:
    """A clip after the encoder. Features stay in the image plane, where they are far smaller than on the floor grid."""

    features: Tensor  # (frames, cameras, heights, channels, h, w)
    grids: Tensor
    targets: Tensor
    ticks: list[tuple[int, float]]  # (frame index, seconds since the previous tick)

    @classmethod
    @torch.no_grad()
    def from_clip(cls, clip: Clip, detector: MVDet) -> "EncodedClip":
        """Encode every view of `clip`. The result has one tick per frame."""
        features = torch.stack([detector.encoder.extract_features(frames) for frames in clip.frames])
        return cls(features, clip.grids, clip.targets, list(enumerate(clip.elapsed_s.tolist())))

    @property
    def camera_count(self) -> int:
        """The number of encoded cameras."""
        return len(self.grids)

    def append_reversed_ticks(self) -> "EncodedClip":
        """Return a copy that runs forward and then in reverse, back to its first tick."""
        tick_pairs = reversed(list(itertools.pairwise(self.ticks)))
        # A step back to a frame takes as long as the step forward from it.
        reversed_ticks = [(frame_index, elapsed_s) for (frame_index, _), (_, elapsed_s) in tick_pairs]
        return replace(self, ticks=self.ticks + reversed_ticks)

    def upsample_ticks(self, factor: int) -> "EncodedClip":
        """Return a copy with each tick after the first split into `factor` shorter ticks of the same frame.

        This simulates a tick rate above the recording's frame rate.
        """
        split_ticks = [(index, elapsed_s / factor) for index, elapsed_s in self.ticks[1:] for _ in range(factor)]
        return replace(self, ticks=self.ticks[:1] + split_ticks)


class SelectionEnvironment:
    """Runs `episode_count` episodes of `clip`. In each of `iter_ticks`, call `add_views` and then `finish_tick`.

    Attributes:
        selection_state: The policy's input, with a leading axis of episodes.
        pool: The pooled views of the current tick.
        recurrent_state: The head's state after the previous tick.
    """

    pool: Tensor

    def __init__(self, detector: MVDet, clip: EncodedClip, episode_count: int, max_views: int) -> None:
        self._detector = detector
        self._clip = clip
        shape = (episode_count, clip.camera_count)
        self.selection_state = SelectionState(np.zeros(shape, bool), np.full(shape, np.inf), max_views)
        self.recurrent_state = detector.create_empty_state(episode_count, clip.targets)
        self._next_recurrent_state = self.recurrent_state
        self._frame_index = -1

    def iter_ticks(self) -> Iterator[int]:
        """Begin each tick of the clip in turn, with an empty pool, and yield its index."""
        clip = self._clip
        state = self.selection_state
        for tick_index, (frame_index, elapsed_s) in enumerate(clip.ticks):
            self._elapsed_s = elapsed_s
            if frame_index != self._frame_index:
                self._frame_index = frame_index
                self._views = project_to_floor(clip.features[frame_index], clip.grids)
            self.pool = self._detector.encoder.create_empty_pool(len(self.recurrent_state), self._views)
            state.idle_s[state.used_mask] = 0
            state.idle_s[:] += elapsed_s
            state.used_mask[:] = False
            yield tick_index

    def add_views(self, camera_indices: np.ndarray) -> None:
        """Add one view to each episode. `camera_indices` is (episodes,)."""
        self.pool = add_view_to_pool(self.pool, self._views[camera_indices.tolist()], torch)
        self.selection_state.used_mask[np.arange(len(camera_indices)), camera_indices] = True

    def compute_losses(self) -> Tensor:
        """Return the (episodes, rows, columns) loss if the tick ended with the views added so far."""
        elapsed_s = self.recurrent_state.new_full((len(self.recurrent_state), 1), self._elapsed_s)
        output, self._next_recurrent_state = self._detector.head.step(self.pool, self.recurrent_state, elapsed_s)
        return compute_cell_losses(output, self._clip.targets[self._frame_index])

    def commit_state(self) -> None:
        """End the tick with the recurrent state from the last call of `compute_losses`."""
        self.recurrent_state = self._next_recurrent_state

    def finish_tick(self) -> Tensor:
        """End the tick, and return its (episodes,) loss."""
        losses = self.compute_losses().sum(dim=(1, 2))
        self.commit_state()
        return losses
