"""Bootstrap confidence intervals for the difference between two methods."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

RESAMPLE_COUNT = 2000
INTERVAL_PERCENTILES = (2.5, 97.5)


@dataclass(frozen=True)
class Difference:
    """A difference in percentage points of MODA or accuracy, with its 95% confidence interval."""

    points: float
    low: float
    high: float

    @property
    def is_tie(self) -> bool:
        """Whether the confidence interval contains zero."""
        return self.low <= 0 <= self.high

    def __str__(self) -> str:
        text = f"{self.points:+.1f} ({self.low:+.1f} to {self.high:+.1f})"
        return f"{text}, a tie" if self.is_tie else text


def bootstrap_difference(points: float, resample: Callable[[np.random.Generator], float]) -> Difference:
    """Compute the percentile bootstrap interval of a difference. The seed is fixed, so the result is reproducible.

    Args:
        points: The difference on the original data.
        resample: Draws one bootstrap sample with the given generator, and returns the difference on it.
    """
    rng = np.random.default_rng(0)
    low, high = np.percentile([resample(rng) for _ in range(RESAMPLE_COUNT)], INTERVAL_PERCENTILES)
    return Difference(round(float(points), 2), round(float(low), 2), round(float(high), 2))
