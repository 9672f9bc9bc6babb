"""Double DQN for the view selector of either task. An episode is one tick, and an action selects one camera."""

import copy
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from trainer.core.distributed import run_optimizer_step


class QNetwork(Protocol):
    """A selector whose action value Q(s, a) is a sum of per-region values."""

    def compute_q_values(self, summary: Tensor, context: Tensor, camera_indices: Tensor | None = None) -> Tensor:
        """Return (batch, cameras, regions) values, or (batch, 1, regions) for the (batch,) `camera_indices`."""

    def parameters(self) -> Iterator[nn.Parameter]:
        """Yield the trainable parameters."""


@dataclass(frozen=True)
class DQNConfig:
    """Hyperparameters of `DQNLearner`. A round is one rollout, followed by `updates_per_round` gradient steps."""

    discount: float
    target_update_ratio: float = 0.02  # the Polyak averaging coefficient of the target network
    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    updates_per_round: int = 12
    batch_size: int = 48
    replay_round_count: int = 200  # the capacity of the replay buffer


class Transitions(NamedTuple):
    """A batch of transitions, one per row. The state is the pair (`summary`, `context`).

    In the replay buffer an episode's transitions are consecutive, so the next state is in the next row.
    """

    summary: Tensor
    context: Tensor
    action_mask: Tensor  # (rows, cameras) bool: the cameras that could be selected
    action: Tensor  # (rows,) camera indices
    reward: Tensor  # (rows, regions)
    is_terminal: Tensor  # (rows,) bool


@torch.no_grad()
def select_actions(
    selector: QNetwork, state: tuple[Tensor, Tensor], action_mask: np.ndarray, epsilon: float, rng: np.random.Generator
) -> np.ndarray:
    """Select one camera per episode, epsilon-greedily, among those in the (episodes, cameras) `action_mask`."""
    q_values = selector.compute_q_values(*state).float().sum(dim=-1).cpu().numpy()
    is_exploring = rng.random((len(q_values), 1)) < epsilon
    scores = np.where(is_exploring, rng.random(q_values.shape), q_values)
    return np.where(action_mask, scores, -np.inf).argmax(axis=1)


class DQNLearner:
    """Trains `selector` in place from a replay buffer. The caller schedules the learning rate of `optimizer`."""

    def __init__(
        self, selector: QNetwork, config: DQNConfig, accelerator: Accelerator, rng: np.random.Generator
    ) -> None:
        self._selector = selector
        self._config = config
        self._accelerator = accelerator
        self._rng = rng
        self._target_network = copy.deepcopy(selector)
        self._replay_buffer: deque[Transitions] = deque(maxlen=config.replay_round_count)
        self.optimizer = torch.optim.AdamW(
            selector.parameters(), config.learning_rate, weight_decay=config.weight_decay
        )

    def run_round(self, rollout: Sequence[Transitions]) -> None:
        """Add `rollout` to the replay buffer, and run one round of updates.

        The elements of `rollout` are consecutive time steps, and each has one row per episode.
        """
        config = self._config
        episode_major_columns = (torch.stack(column, dim=1).flatten(0, 1) for column in zip(*rollout, strict=True))
        self._replay_buffer.append(Transitions(*episode_major_columns))
        transitions = Transitions(*map(torch.cat, zip(*self._replay_buffer, strict=True)))
        for _ in range(config.updates_per_round):
            row_indices = torch.from_numpy(self._rng.integers(len(transitions.action), size=config.batch_size))
            loss = compute_td_loss(self._selector, self._target_network, transitions, row_indices, config.discount)
            run_optimizer_step(loss, self.optimizer, self._accelerator)
            self._update_target_network()

    @torch.no_grad()
    def _update_target_network(self) -> None:
        for target, online in zip(self._target_network.parameters(), self._selector.parameters(), strict=True):
            target.lerp_(online, self._config.target_update_ratio)


def compute_td_loss(
    selector: QNetwork, target_network: QNetwork, transitions: Transitions, row_indices: Tensor, discount: float
) -> Tensor:
    """Return the mean squared temporal-difference error of `transitions` at `row_indices`, summed over regions.

    This is double Q-learning: `selector` picks the next action among the unmasked ones, and `target_network` values it.
    """
    td_targets = transitions.reward[row_indices]
    if discount:
        next_indices = (row_indices + 1) % len(transitions.action)
        with torch.no_grad():
            next_state = (transitions.summary[next_indices].float(), transitions.context[next_indices])
            next_q_values = selector.compute_q_values(*next_state).sum(dim=-1)
            next_actions = next_q_values.masked_fill(~transitions.action_mask[next_indices], -torch.inf).argmax(dim=1)
            next_values = target_network.compute_q_values(*next_state, next_actions)[:, 0]
            td_targets = td_targets + discount * next_values.masked_fill(transitions.is_terminal[row_indices, None], 0)
    state = (transitions.summary[row_indices].float(), transitions.context[row_indices])
    values = selector.compute_q_values(*state, transitions.action[row_indices])[:, 0]
    return (values - td_targets).square().sum(dim=-1).mean()
