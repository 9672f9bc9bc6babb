"""Structured channel pruning of a pretrained ResNet, with layer-wise least-squares reconstruction."""

import copy
from typing import Any, NamedTuple

import torch
from timm.models.resnet import BasicBlock
from torch import Tensor, nn
from torch.nn import functional

STEM_KERNEL_SIZE = 5  # the outer ring of the stem's 7x7 kernels is half of its computation, and has small weights
RIDGE_LAMBDA = 0.01  # relative to the mean variance of the inputs
MIN_RIDGE_PENALTY = 1e-6
MIN_DIVISOR = 1e-9
PATCHES_PER_IMAGE = 1000


class ConvNorm(NamedTuple):
    """A convolution and the batch normalization that follows it."""

    conv: Any
    norm: Any


@torch.no_grad()
def prune_resnet(resnet: Any, keep_ratio: float, sample_images: Tensor | None = None) -> None:
    """Prune a ResNet of basic blocks in place, keeping `keep_ratio` of each layer's channels.

    With `sample_images` (normalized NCHW), the remaining weights are refitted to reproduce the original activations.
    """
    original = copy.deepcopy(resnet)
    _crop_stem_kernel(resnet.conv1)
    kept_channels = _prune_layers(resnet, keep_ratio)
    if sample_images is None:
        return
    resnet.eval()
    original.eval()
    # Each layer is fitted on the output of the already refitted layers, so it also corrects their errors.
    for layer, original_layer in zip(_list_layers(resnet), _list_layers(original), strict=True):
        patches, targets = _sample_patches(resnet, layer, original, original_layer, kept_channels[layer], sample_images)
        _fit_layer(layer, patches, targets)
    resnet.train()


def _crop_stem_kernel(stem: Any) -> None:
    border = (stem.kernel_size[0] - STEM_KERNEL_SIZE) // 2
    stem.weight = nn.Parameter(stem.weight[..., border:-border, border:-border].clone())
    stem.kernel_size = (STEM_KERNEL_SIZE, STEM_KERNEL_SIZE)
    stem.padding = (STEM_KERNEL_SIZE // 2, STEM_KERNEL_SIZE // 2)


def _prune_layers(resnet: Any, keep_ratio: float) -> dict[ConvNorm, Tensor]:
    """Prune every layer, and return the indices of the output channels that each one keeps."""
    # A residual connection adds channel to channel, so all layers that write to one must keep the same channels.
    producers = [ConvNorm(resnet.conv1, resnet.bn1)]
    consumers = []
    kept_channels: dict[ConvNorm, Tensor] = {}
    for block in _list_blocks(resnet):
        consumers.append(block.conv1)
        if block.downsample:
            kept_channels |= _prune_channel_group(producers, [*consumers, block.downsample[0]], keep_ratio)
            producers = [ConvNorm(*block.downsample)]
            consumers = []
        kept_channels |= _prune_channel_group([ConvNorm(block.conv1, block.bn1)], [block.conv2], keep_ratio)
        producers.append(ConvNorm(block.conv2, block.bn2))
    return kept_channels | _prune_channel_group(producers, consumers, keep_ratio)


def _prune_channel_group(producers: list[ConvNorm], consumers: list[Any], keep_ratio: float) -> dict[ConvNorm, Tensor]:
    """Keep the most important of the channels that `producers` write and the convolutions `consumers` read.

    A channel's importance is its batch-norm scale times the norm of the weights that read it.
    """
    importance: Tensor = torch.stack([layer.norm.weight for layer in producers]).norm(dim=0)
    if consumers:
        input_weight_norms = [conv.weight.transpose(0, 1).flatten(1).norm(dim=1) for conv in consumers]
        importance = importance * torch.stack(input_weight_norms).sum(dim=0)
    kept_count = round(keep_ratio * len(importance))
    kept_indices = importance.argsort(descending=True, stable=True)[:kept_count].sort().values
    for conv, norm in producers:
        conv.weight = nn.Parameter(conv.weight[kept_indices])
        conv.out_channels = kept_count
        norm.weight = nn.Parameter(norm.weight[kept_indices])
        norm.bias = nn.Parameter(norm.bias[kept_indices])
        norm.running_mean = norm.running_mean[kept_indices]
        norm.running_var = norm.running_var[kept_indices]
        norm.num_features = kept_count
    for conv in consumers:
        conv.weight = nn.Parameter(conv.weight[:, kept_indices])
        conv.in_channels = kept_count
    return dict.fromkeys(producers, kept_indices)


def _sample_patches(
    pruned: Any, layer: ConvNorm, original: Any, original_layer: ConvNorm, kept_indices: Tensor, images: Tensor
) -> tuple[Tensor, Tensor]:
    """Sample the regression data of `layer` at random positions of `images`.

    Returns:
        Its (patch_size, samples) input patches in `pruned`, and the (channels, samples) outputs of `original_layer`.
    """
    conv = layer.conv
    sampled_patches = []
    sampled_targets = []
    for image in images.split(1):
        conv_input = _capture_input(conv, pruned, image)
        patches = functional.unfold(conv_input, conv.kernel_size, padding=conv.padding, stride=conv.stride)
        original_output = original_layer.norm(_capture_input(original_layer.norm, original, image))
        targets = original_output[0, kept_indices].flatten(1)
        position_indices = torch.randperm(targets.shape[1])[:PATCHES_PER_IMAGE]
        sampled_patches.append(patches[0, :, position_indices])
        sampled_targets.append(targets[:, position_indices])
    return torch.cat(sampled_patches, dim=1), torch.cat(sampled_targets, dim=1)


def _fit_layer(layer: ConvNorm, patches: Tensor, targets: Tensor) -> None:
    """Set the weights of `layer` to the ridge regression of `targets` on `patches`."""
    conv, norm = layer
    centered_patches = patches - patches.mean(dim=1, keepdim=True)
    scatter = centered_patches @ centered_patches.T
    scatter += (RIDGE_LAMBDA * scatter.diagonal().mean() + MIN_RIDGE_PENALTY) * torch.eye(len(patches))
    weights = torch.linalg.solve(scatter, centered_patches @ targets.T).T
    # Batch normalization cancels any scale, so keep each filter's original norm, which suits the learning rate.
    scales = conv.weight.flatten(1).norm(dim=1) / weights.norm(dim=1).clamp(min=MIN_DIVISOR)
    conv.weight.copy_((scales[:, None] * weights).view_as(conv.weight))
    norm.running_var, norm.running_mean = torch.var_mean(conv.weight.flatten(1) @ patches, dim=1)
    norm.weight.copy_((norm.running_var + norm.eps).sqrt() / scales.clamp(min=MIN_DIVISOR))
    norm.bias.copy_(targets.mean(dim=1))


def _capture_input(module: nn.Module, resnet: Any, image: Tensor) -> Tensor:
    """Run `resnet` on `image` as far as `module`, and return the input of `module`."""
    captured_inputs: list[Tensor] = []
    activations = image
    with module.register_forward_pre_hook(lambda _, inputs: captured_inputs.append(inputs[0])):
        for submodule in (resnet.conv1, resnet.bn1, resnet.act1, resnet.maxpool, *_list_blocks(resnet)):
            activations = submodule(activations)
            if captured_inputs:
                break
    return captured_inputs[0]


def _list_blocks(resnet: Any) -> list[Any]:
    return [module for module in resnet.modules() if isinstance(module, BasicBlock)]


def _list_layers(resnet: Any) -> list[ConvNorm]:
    """List the layers in topological order."""
    layers = [ConvNorm(resnet.conv1, resnet.bn1)]
    for block in _list_blocks(resnet):
        layers += [ConvNorm(block.conv1, block.bn1), ConvNorm(block.conv2, block.bn2)]
        if block.downsample:
            layers.append(ConvNorm(*block.downsample))
    return layers
