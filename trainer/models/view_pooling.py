"""MVDet's pooling over views, for torch tensors and numpy arrays alike. This module imports neither library.

A pool is the element-wise maximum over the views. If it has twice the channels of a view, the sum over the views
follows along the channel axis. Features are non-negative, so the empty pool is all zeros.
"""

from types import ModuleType
from typing import Any


def add_view_to_pool(pool: Any, view: Any, array_module: ModuleType) -> Any:
    """Return a new pool that also contains `view`.

    Args:
        pool: (batch, pool_channels, rows, columns).
        view: (batch, view_channels, rows, columns).
        array_module: `torch` or `numpy`, whichever the arguments belong to.
    """
    view_channels = view.shape[1]
    if pool.shape[1] == view_channels:
        return array_module.maximum(pool, view)
    maxima = array_module.maximum(pool[:, :view_channels], view)
    sums = pool[:, view_channels:] + view
    return array_module.concatenate([maxima, sums], 1)
