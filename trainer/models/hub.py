"""Loads pretrained models from the Hugging Face cache, and contacts the hub only for one that is not cached."""

from collections.abc import Callable
from typing import TypeVar

import torch
from huggingface_hub import constants

ModelT = TypeVar("ModelT")


def load_from_cache_or_hub(load_model: Callable[[], ModelT]) -> ModelT:
    """Call `load_model` in the hub client's offline mode, and again online if a file is missing from the cache.

    By default the client sends a request for every cached file. timm has no `local_files_only` argument.
    """
    if constants.HF_HUB_OFFLINE:
        return load_model()
    rng_state = torch.get_rng_state()
    constants.HF_HUB_OFFLINE = True
    try:
        return load_model()
    except OSError:
        torch.set_rng_state(rng_state)  # a seed must give the same weights with and without a download
    finally:
        constants.HF_HUB_OFFLINE = False
    return load_model()
