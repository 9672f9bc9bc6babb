"""Selector training for detection: the clips, rollouts and head updates of the shared schedule."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from accelerate import Accelerator

from edge.enums import SelectionScheme
from trainer.core.data_loader import iter_batches
from trainer.core.distributed import run_optimizer_step
from trainer.core.train_loop import ADAM_BETAS
from trainer.detection.clips import Clip, RandomClipDataset
from trainer.detection.config import DetectionTrainConfig
from trainer.detection.dataset import LabeledSequence
from trainer.detection.environment import EncodedClip, SelectionEnvironment
from trainer.detection.network import DetectionNetwork
from trainer.detection.rollout import collect_transitions, select_cameras
from trainer.selection.dqn import DQNConfig, Transitions
from trainer.selection.training_schedule import MAX_ROLLOUT_VIEWS, Phase, SelectorTrainer, sample_view_count

# In the video scheme a view's value is traded against its decoding cost and against coverage. It must therefore be
# the immediate reward, without the value of the views that may follow.
DQN_CONFIGS = {SelectionScheme.VIDEO: DQNConfig(discount=0), SelectionScheme.PER_FRAME: DQNConfig(discount=0.99)}
SEED_OFFSETS = {Phase.SELECTOR: 1, Phase.JOINT: 2}
AUGMENTATION_FACTOR = 1.7  # relative to detector training, because the detector is nearly perfect on those frames

# Episodes per clip are chosen so that they have about this many floor cells in total.
ROLLOUT_CELL_COUNT = 36_000
HEAD_UPDATE_CELL_COUNT = 8_000
MAX_EPISODE_COUNT = 4

JOINT_CLIP_LENGTH = 5
JOINT_TICK_COUNT = 12
JOINT_ROUNDS_PER_ROLLOUT = 4
TICKS_PER_HEAD_UPDATE = 4  # the length of truncated backpropagation through time
TICK_UPSAMPLING_FACTORS = (1, 1, 1, 2, 4)  # sampled uniformly; they simulate 25 ticks per second and more
HEAD_LR_RATIO = 0.25  # relative to the detector's learning rate
HEAD_EPSILON = 0.3  # keeps the head accurate on cameras that coverage or a fault may force
HOLD_CAMERAS_PROBABILITY = 0.25  # per clip; simulates a high decoding price, which discourages switching cameras
HOLD_TICK_COUNT = JOINT_TICK_COUNT // 2


class DetectionSelectorTrainer(SelectorTrainer[EncodedClip]):
    """Trains the selector of `network` on `sequences`, mostly with `max_views` views per tick. A round is one clip."""

    def __init__(
        self,
        network: DetectionNetwork,
        sequences: Sequence[LabeledSequence],
        max_views: int,
        config: DetectionTrainConfig,
        accelerator: Accelerator,
    ) -> None:
        self._network = network.to(accelerator.device).eval()
        self._sequences = sequences
        self._max_views = max_views
        self._config = config
        super().__init__(
            network.selector,
            DQN_CONFIGS[network.scheme],
            camera_count=len(sequences[0].recording.calibrations),
            seed=config.seed,
            joint_rounds_per_rollout=JOINT_ROUNDS_PER_ROLLOUT,
            accelerator=accelerator,
        )

    def _get_round_count(self, phase: Phase) -> int:
        return self._config.selector_clip_count if phase is Phase.SELECTOR else self._config.joint_clip_count

    def _iter_batches(self, phase: Phase, round_count: int) -> Iterator[EncodedClip]:
        """Yield strongly augmented clips with all cameras."""
        config = self._config
        overrides = {
            "seed": config.seed + SEED_OFFSETS[phase],
            "clip_length": config.clip_length if phase is Phase.SELECTOR else JOINT_CLIP_LENGTH,
            "augmentation": AUGMENTATION_FACTOR * config.augmentation,
            "max_cameras": self._camera_count,
        }
        dataset = RandomClipDataset(self._sequences, self._network.layout, config.model_copy(update=overrides))
        for batch in iter_batches(dataset, range(round_count), 1, self._accelerator):
            with self._accelerator.autocast():
                clip = EncodedClip.from_clip(Clip(*(tensor[0] for tensor in batch)), self._network.detector)
            yield clip.append_reversed_ticks() if phase is Phase.SELECTOR else clip

    def _collect_transitions(self, batch: EncodedClip, epsilon: float) -> list[Transitions]:
        view_count = min(sample_view_count(self._max_views, self._camera_count - 1, self._rng), MAX_ROLLOUT_VIEWS)
        episode_count = self._compute_episode_count(ROLLOUT_CELL_COUNT)
        with self._accelerator.autocast():
            return collect_transitions(self._network, batch, episode_count, view_count, epsilon, self._rng)

    def _create_head_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            self._network.detector.head.parameters(),
            HEAD_LR_RATIO * self._config.learning_rate,
            ADAM_BETAS,
            weight_decay=self._config.weight_decay,
        )

    def _train_head(self, batch: EncodedClip, optimizer: torch.optim.Optimizer) -> None:
        """Train the head on a long sequence of the selector's choices, at a random tick rate."""
        view_count = sample_view_count(self._max_views, self._camera_count, self._rng)
        upsampling_factor = int(self._rng.choice(TICK_UPSAMPLING_FACTORS))
        long_clip = batch.append_reversed_ticks().append_reversed_ticks().upsample_ticks(upsampling_factor)
        clip = replace(long_clip, ticks=long_clip.ticks[:JOINT_TICK_COUNT])
        episode_count = self._compute_episode_count(HEAD_UPDATE_CELL_COUNT)
        environment = SelectionEnvironment(self._network.detector, clip, episode_count, view_count)
        holds_cameras = self._rng.random() < HOLD_CAMERAS_PROBABILITY

        actions: list[np.ndarray] = []
        losses = []
        for tick_index in environment.iter_ticks():
            with self._accelerator.autocast():
                if holds_cameras and tick_index % HOLD_TICK_COUNT:
                    for camera_indices in actions:
                        environment.add_views(camera_indices)
                else:
                    actions = [self._add_selected_views(environment) for _ in range(view_count)]
                losses.append(environment.finish_tick())
            if len(losses) == TICKS_PER_HEAD_UPDATE:
                run_optimizer_step(torch.stack(losses).mean(), optimizer, self._accelerator)
                environment.recurrent_state = environment.recurrent_state.detach()
                losses = []

    def _add_selected_views(self, environment: SelectionEnvironment) -> np.ndarray:
        """Add the selector's next view to each episode, and return the (episodes,) camera indices."""
        action_mask = ~environment.selection_state.used_mask
        selection = select_cameras(self._network, environment, action_mask, HEAD_EPSILON, self._rng)
        environment.add_views(selection.camera_indices)
        return selection.camera_indices

    def _compute_episode_count(self, total_cell_count: int) -> int:
        cells_per_episode = math.prod(self._network.layout.grid.shape)
        return int(np.clip(round(total_cell_count / cells_per_episode), 1, MAX_EPISODE_COUNT))
