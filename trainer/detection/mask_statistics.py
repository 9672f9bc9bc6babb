"""Statistics of the cameras that were masked during an evaluation."""

from collections import Counter
from collections.abc import Collection, Mapping


class MaskStatistics:
    """Counts the ticks on which each camera was masked. `missing_camera_ids` have no frames in the recording."""

    def __init__(self, missing_camera_ids: Collection[str] = ()) -> None:
        self._missing_reasons = dict.fromkeys(missing_camera_ids, "not in the recording")
        self._latest_reasons: dict[str, str] = {}
        self._masked_tick_counts: Counter[str] = Counter()
        self._tick_count = 0

    def add_tick(self, fault_reasons: Mapping[str, str]) -> None:
        """Record one tick. `fault_reasons` maps the ID of each masked camera to the reason."""
        reasons = {**fault_reasons, **self._missing_reasons}
        self._latest_reasons.update(reasons)
        self._masked_tick_counts.update(reasons.keys())
        self._tick_count += 1

    @property
    def fractions(self) -> dict[str, float]:
        """The fraction of ticks on which each camera was masked, without the cameras that never were."""
        return {camera_id: round(count / self._tick_count, 4) for camera_id, count in self._masked_tick_counts.items()}

    def format_warnings(self) -> list[str]:
        """Return one line for each camera that was masked."""
        return [
            f"{camera_id} was masked on {count} of {self._tick_count} ticks: {self._latest_reasons[camera_id]}."
            for camera_id, count in self._masked_tick_counts.items()
        ]
