"""Exposes the dashboard state as Prometheus metrics. Metric and label names are public."""

import math
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from edge.outputs.messages import LineTotals, OccupancyMessage
from edge.web.dashboard_state import DashboardState


class MetricsCollector(Collector):
    """Reads the metrics from `state` on every scrape."""

    def __init__(self, state: DashboardState) -> None:
        self._state = state

    def collect(self) -> Iterator[Metric]:
        """Yield every metric family."""
        yield from self._collect_pipeline_metrics()
        yield from self._collect_camera_metrics()
        yield from self._collect_count_metrics()

    def _collect_pipeline_metrics(self) -> Iterator[Metric]:
        state = self._state
        yield CounterMetricFamily("fewview_ticks", "Results published.", state.tick_count)
        yield SummaryMetricFamily(
            "fewview_latency_seconds", "Time from capture to result.", state.tick_count, state.total_latency_s
        )
        yield CounterMetricFamily(
            "fewview_frames_received", "Frames received from all cameras.", state.received_frame_count
        )
        yield CounterMetricFamily("fewview_frames_decoded", "Frames decoded.", state.decoded_frame_count)

    def _collect_camera_metrics(self) -> Iterator[Metric]:
        camera_up = GaugeMetricFamily("fewview_camera_up", "0 if the camera is masked, otherwise 1.", labels=["camera"])
        views = CounterMetricFamily("fewview_views", "Frames encoded by the network.", labels=["camera"])
        for camera_id, fault_reason in self._state.fault_reasons.items():
            camera_up.add_metric([camera_id], not fault_reason)
            views.add_metric([camera_id], self._state.view_counts[camera_id])
        yield from (camera_up, views)

    def _collect_count_metrics(self) -> Iterator[Metric]:
        occupancy = GaugeMetricFamily(
            "fewview_occupancy",
            "People in the zone, or on the floor if zone is empty. NaN if unknown.",
            labels=["zone"],
        )
        coverage = GaugeMetricFamily("fewview_coverage_ratio", "Observed fraction of the zone.", labels=["zone"])
        crossings = CounterMetricFamily("fewview_crossings", "Crossings of the line.", labels=["line", "direction"])
        line_coverage = GaugeMetricFamily(
            "fewview_line_coverage_ratio", "Observed fraction of the line.", labels=["line"]
        )
        unobserved_time = CounterMetricFamily(
            "fewview_line_unobserved_seconds", "Time in which crossings may have been missed.", labels=["line"]
        )
        for topic, message in self._state.get_current_messages().items():
            region_name = topic.partition("/")[2]  # Empty for the topic `occupancy`.
            if isinstance(message, OccupancyMessage):
                occupancy.add_metric([region_name], math.nan if message.occupancy is None else message.occupancy)
                coverage.add_metric([region_name], message.coverage)
            elif isinstance(message, LineTotals):
                crossings.add_metric([region_name, "in"], message.in_count)
                crossings.add_metric([region_name, "out"], message.out_count)
                line_coverage.add_metric([region_name], message.coverage)
                unobserved_time.add_metric([region_name], message.unobserved_s)
        yield from (occupancy, coverage, crossings, line_coverage, unobserved_time)
