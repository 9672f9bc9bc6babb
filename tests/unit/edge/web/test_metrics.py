"""The count metrics, while the tick loop runs and after it has stalled."""

import math
from types import SimpleNamespace

import pytest

from edge.outputs.messages import EngineMessage, LineTotals, OccupancyMessage
from edge.web.dashboard_state import DashboardState
from edge.web.metrics import MetricsCollector


@pytest.mark.parametrize(
    ("stall_timeout_s", "expected_occupancy", "expected_coverage"), [(math.inf, 3, 1), (-1, math.nan, 0)]
)
def test_counts_are_unobserved_after_a_stall(monkeypatch, stall_timeout_s, expected_occupancy, expected_coverage):
    monkeypatch.setattr("edge.web.dashboard_state.STALL_TIMEOUT_S", stall_timeout_s)
    state = DashboardState(["C1"])
    state.publish_state("engine", EngineMessage(backend="OpenVINO", precision="fp32"))
    state.publish_state("zones/till", OccupancyMessage(occupancy=3, coverage=1))
    state.publish_state("lines/door", LineTotals(in_count=4, out_count=1, since=0, coverage=1, unobserved_s=12.5))
    state.update(SimpleNamespace(get_frame_counts=lambda: (0, 0)), None)

    values = {sample.name: sample.value for family in MetricsCollector(state).collect() for sample in family.samples}

    assert values["fewview_occupancy"] == pytest.approx(expected_occupancy, nan_ok=True)
    assert values["fewview_line_coverage_ratio"] == expected_coverage
    assert values["fewview_line_unobserved_seconds_total"] == 12.5
