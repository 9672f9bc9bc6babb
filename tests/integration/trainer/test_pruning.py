"""Channel pruning of timm ResNets."""

import copy

import pytest
import timm
import torch
from torch.nn import functional

from trainer.models.pruning import prune_resnet


@pytest.mark.parametrize("stage_blocks", [(1, 1, 1, 1), (2, 2, 2, 2)])
@torch.no_grad()
def test_pruning_unused_channels_preserves_the_output(stage_blocks):
    torch.manual_seed(0)
    resnet = timm.create_model("resnet18", layers=stage_blocks, zero_init_last=False).eval()
    resnet.conv1.weight *= functional.pad(torch.ones(5, 5), (1, 1, 1, 1))
    active_masks = {width: torch.randperm(width) < width // 2 for width in (64, 128, 256, 512)}
    for name, norm in resnet.named_modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            # A block's inner channels are independent of the residual connection's, so they get another mask.
            active_mask = active_masks[norm.num_features].roll(name.count(".bn1"))
            for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                values.uniform_(0.5, 1).mul_(active_mask)
    images = torch.randn(2, 3, 64, 96)
    expected = resnet.forward_features(images)[:, active_masks[512]]
    assert expected.std() > 0.1

    prune_resnet(resnet, 0.5)
    torch.testing.assert_close(resnet.forward_features(images), expected, rtol=1e-3, atol=1e-3)


@torch.no_grad()
def measure_reconstruction_error(original, sample_images, test_images):
    """Return the lower quartile of the distances from the original's active channels to the nearest pruned channel."""
    pruned = copy.deepcopy(original)
    prune_resnet(pruned, 0.5, sample_images)
    actual, expected = (model.eval().forward_intermediates(test_images, [2])[1][0] for model in (pruned, original))
    distances = torch.cdist(actual.transpose(0, 1).flatten(1), expected.transpose(0, 1).flatten(1))
    active_mask = expected.mean(dim=(0, 2, 3)) > expected.mean()
    return distances[:, active_mask].min(dim=0).values.quantile(0.25)


def test_refitting_halves_the_reconstruction_error():
    torch.manual_seed(0)
    original = timm.create_model("resnet18", layers=(1, 1, 1, 1), zero_init_last=False).eval()
    images = functional.interpolate(torch.randn(24, 3, 8, 8), size=128, mode="bicubic")
    unfitted_error = measure_reconstruction_error(original, None, images[16:])
    refitted_error = measure_reconstruction_error(original, images[:16], images[16:])
    assert refitted_error < unfitted_error / 2
