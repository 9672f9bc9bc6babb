from types import SimpleNamespace

import pytest
import torch

from trainer.core.distributed import run_optimizer_step


@pytest.mark.parametrize(("gradient", "expected_weight"), [(1e-8, -1e-8), (10.0, 0)], ids=["underflow", "overflow"])
def test_fp16_update_keeps_small_gradients_and_skips_overflows(gradient, expected_weight):
    accelerator = SimpleNamespace(scaler=torch.amp.GradScaler("cpu"), reduce=lambda tensor, _: tensor)
    weight = torch.nn.Parameter(torch.zeros(()))
    run_optimizer_step(weight.half().float() * gradient, torch.optim.SGD([weight], lr=1), accelerator)
    assert weight.item() == pytest.approx(expected_weight, rel=0.01, abs=0)
