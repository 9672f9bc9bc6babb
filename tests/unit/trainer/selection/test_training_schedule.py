import itertools
from types import SimpleNamespace

import pytest
import torch

from trainer.selection.dqn import DQNConfig, DQNLearner
from trainer.selection.training_schedule import SelectorTrainer


class RecordingTrainer(SelectorTrainer):
    """Records the schedule's values for 4 rounds per phase, with peak learning rates of 1."""

    def __init__(self, camera_count):
        super().__init__(
            torch.nn.Linear(1, 1),
            DQNConfig(discount=0, learning_rate=1),
            camera_count=camera_count,
            seed=0,
            joint_rounds_per_rollout=2,
            accelerator=SimpleNamespace(process_index=0, is_main_process=False),
        )
        self.epsilons = []
        self.selector_lrs = []
        self.head_lrs = []

    def _get_round_count(self, phase):
        return 4

    def _iter_batches(self, phase, round_count):
        return itertools.repeat(None, round_count)

    def _collect_transitions(self, batch, epsilon):
        self.epsilons.append(epsilon)
        self.selector_lrs.append(self._learner.optimizer.param_groups[0]["lr"])

    def _create_head_optimizer(self):
        return torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), lr=1)

    def _train_head(self, batch, optimizer):
        self.head_lrs.append(optimizer.param_groups[0]["lr"])
        optimizer.step()


@pytest.mark.parametrize(
    ("camera_count", "expected_epsilons", "expected_selector_lrs"),
    [(3, [0.9, 0.75, 0.6, 0.45, 0.3, 0.175], [1, 0.775, 0.55, 0.325, 0.2, 0.1]), (1, [], [])],
    ids=["several_cameras", "single_camera"],
)
def test_epsilon_and_learning_rates_follow_the_schedule(
    monkeypatch, camera_count, expected_epsilons, expected_selector_lrs
):
    monkeypatch.setattr(DQNLearner, "run_round", lambda learner, _: learner.optimizer.step())
    trainer = RecordingTrainer(camera_count)
    trainer.train_selector()
    trainer.train_jointly()
    assert trainer.epsilons == pytest.approx(expected_epsilons)
    assert trainer.selector_lrs == pytest.approx(expected_selector_lrs)
    assert trainer.head_lrs == pytest.approx([0.1, 0.75, 0.5, 0.25])
