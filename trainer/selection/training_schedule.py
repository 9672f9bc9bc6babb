"""The two-phase schedule of selector training, for both tasks.

The selector is first trained alone, and then jointly with the task network's head. The encoder stays frozen.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import Generic, TypeVar

import numpy as np
from accelerate import Accelerator
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR
from tqdm import tqdm

from trainer.selection.dqn import DQNConfig, DQNLearner, QNetwork, Transitions

# Epsilon falls linearly from the first value to the second in the selector phase, and to the third in the joint phase.
INITIAL_EPSILON = 0.9
JOINT_EPSILON = 0.3
FINAL_EPSILON = 0.05

SELECTOR_LR_DECAY = 0.9  # the fraction of the selector's learning rate that is lost over the selector phase
JOINT_SELECTOR_LR_FACTOR = 0.2  # at the start of the joint phase; it decays to 0
HEAD_WARMUP_START_FACTOR = 0.1
HEAD_WARMUP_SLOPE = 20  # learning rate factor per unit of progress

RANDOM_VIEW_COUNT_PROBABILITY = 0.4  # per round; the other rounds use the rig's view count
CAMERA_DROPOUT_PROBABILITY = 0.15  # per round
MAX_ROLLOUT_VIEWS = 6  # later selections in a tick resemble these

BatchT = TypeVar("BatchT")


class Phase(str, Enum):
    """A phase of selector training. The value labels its progress bar."""

    SELECTOR = "selector"
    JOINT = "joint"


class SelectorTrainer(ABC, Generic[BatchT]):
    """Runs both phases as a series of rounds. A subclass supplies each round's batch, rollout and head update.

    With one camera there is nothing to select, so only the head is trained.

    Args:
        joint_rounds_per_rollout: In the joint phase, the selector is updated once in this many rounds.
    """

    def __init__(
        self,
        selector: QNetwork,
        dqn_config: DQNConfig,
        *,
        camera_count: int,
        seed: int,
        joint_rounds_per_rollout: int,
        accelerator: Accelerator,
    ) -> None:
        self._camera_count = camera_count
        self._joint_rounds_per_rollout = joint_rounds_per_rollout
        self._accelerator = accelerator
        self._rng = np.random.default_rng([seed, accelerator.process_index])
        self._learner = DQNLearner(selector, dqn_config, accelerator, self._rng)

    def train_selector(self) -> None:
        """Train the selector against the frozen task network."""
        if self._camera_count == 1:
            return
        round_count = self._get_round_count(Phase.SELECTOR)
        scheduler = LambdaLR(self._learner.optimizer, lambda index: 1 - SELECTOR_LR_DECAY * (index / round_count))
        for round_index, batch in self._iter_rounds(Phase.SELECTOR, round_count):
            epsilon = float(np.interp(round_index / round_count, [0, 1], [INITIAL_EPSILON, JOINT_EPSILON]))
            self._learner.run_round(self._collect_transitions(batch, epsilon))
            scheduler.step()

    def train_jointly(self) -> None:
        """Fine-tune the head on the selector's choices, while the selector adapts to the changing head."""
        round_count = self._get_round_count(Phase.JOINT)
        if round_count == 0:
            return
        rollout_interval = self._joint_rounds_per_rollout
        head_optimizer = self._create_head_optimizer()
        head_scheduler = LambdaLR(head_optimizer, lambda index: _compute_head_lr_factor(index / round_count))
        selector_scheduler = LambdaLR(
            self._learner.optimizer,
            lambda rollout_index: JOINT_SELECTOR_LR_FACTOR * (1 - rollout_index * rollout_interval / round_count),
        )
        for round_index, batch in self._iter_rounds(Phase.JOINT, round_count):
            self._train_head(batch, head_optimizer)
            head_scheduler.step()
            if self._camera_count > 1 and round_index % rollout_interval == 0:
                epsilon = float(np.interp(round_index / round_count, [0, 1], [JOINT_EPSILON, FINAL_EPSILON]))
                self._learner.run_round(self._collect_transitions(batch, epsilon))
                selector_scheduler.step()

    def _iter_rounds(self, phase: Phase, round_count: int) -> Iterator[tuple[int, BatchT]]:
        progress_bar = tqdm(
            range(round_count), phase.value, disable=not self._accelerator.is_main_process, mininterval=1
        )
        return zip(progress_bar, self._iter_batches(phase, round_count), strict=True)

    @abstractmethod
    def _get_round_count(self, phase: Phase) -> int:
        """Return the number of rounds in `phase`. The selector phase has at least one."""

    @abstractmethod
    def _iter_batches(self, phase: Phase, round_count: int) -> Iterator[BatchT]:
        """Yield the data of each of the `round_count` rounds of `phase`."""

    @abstractmethod
    def _collect_transitions(self, batch: BatchT, epsilon: float) -> Sequence[Transitions]:
        """Roll out the epsilon-greedy policy on `batch`. This is only called with two or more cameras."""

    @abstractmethod
    def _create_head_optimizer(self) -> Optimizer:
        """Create the head's optimizer, with its peak learning rate."""

    @abstractmethod
    def _train_head(self, batch: BatchT, optimizer: Optimizer) -> None:
        """Run the head updates of one round of the joint phase."""


def sample_view_count(rig_max_views: int, upper_bound: int, rng: np.random.Generator) -> int:
    """Sample a round's view count: usually `rig_max_views`, otherwise uniform from 1 to `upper_bound` inclusive."""
    if rig_max_views > upper_bound or rng.random() < RANDOM_VIEW_COUNT_PROBABILITY:
        return int(rng.integers(1, upper_bound + 1))
    return rig_max_views


def sample_available_mask(camera_count: int, view_count: int, rng: np.random.Generator) -> np.ndarray:
    """Sample a (camera_count,) mask that sometimes drops one camera, provided that more than `view_count` remain."""
    available_mask = np.ones(camera_count, bool)
    if view_count + 1 < camera_count and rng.random() < CAMERA_DROPOUT_PROBABILITY:
        available_mask[rng.integers(camera_count)] = False
    return available_mask


def _compute_head_lr_factor(progress: float) -> float:
    """Return the factor of a linear warmup followed by a linear decay, for `progress` from 0 to 1."""
    return min(HEAD_WARMUP_SLOPE * progress + HEAD_WARMUP_START_FACTOR, 1 - progress)
