"""The measurements of the detection report. The field names, or their aliases, are the keys of report.json."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from edge.config.rig import DetectionRig
from edge.inference.engine import Engine
from edge.inference.manifest import DetectionManifest
from edge.utils.records import Record
from trainer.core.statistics import Difference
from trainer.detection.comparison import ComparisonMethod, ComparisonSetup, compare_policies
from trainer.detection.dataset import LabeledSequence
from trainer.detection.metrics import compute_moda_difference

SEGMENT_COUNT = 3
WARMUP_OFFSETS_S = (0.6, 0.4, 0.2)  # unlabeled frames this long before a labeled one initialize the recurrent state
STANDARD_VIEW_COUNTS = (1, 2, 3)
LARGE_VIEW_COUNT_FRACTION = 0.6  # of the cameras
MAX_ORACLE_VIEWS = 3  # or the rig's `views`, if greater
MAX_CAMERA_SUBSET_COUNT = 5


class MethodResult(Record):
    """The MODA and cost of one method with a number of `views`, and its difference from `LEARNED` with as many."""

    method: ComparisonMethod
    views: int
    moda: float
    against_learned: Difference
    encoded_views: float
    decoded_fraction: Annotated[float, Field(alias="decoded_share")]
    coverage: float
    forced_fraction: Annotated[float, Field(alias="forced_share")]


class CameraResult(Record):
    """The fraction of ticks that use a camera, and the change in MODA without it (None for a rig's only camera)."""

    camera_id: Annotated[str, Field(alias="id")]
    usage: float
    ablation_difference: Annotated[Difference | None, Field(alias="removal")]


class CameraSubsetResult(Record):
    """The learned policy's MODA with only `camera_ids` enabled, and its difference from that with all enabled."""

    camera_ids: Annotated[list[str], Field(alias="cameras")]
    moda: float
    difference: Annotated[Difference, Field(alias="change")]
    coverage: float


class DetectionResults(Record):
    """The content of report.json.

    Attributes:
        has_pseudo_labels: If True, every `moda` is an agreement with pseudo-labels.
        max_views: The view limit of `cameras` and `camera_subsets`.
        camera_changes: How the cameras differ from those that the selector was trained for.
        results: The first one uses all views.
    """

    rig: str
    recording: str
    engine: str
    is_simulated: Annotated[bool, Field(alias="simulated")]
    has_pseudo_labels: Annotated[bool, Field(alias="model_labelled")]
    frame_count: Annotated[int, Field(alias="instants")]
    position_count: Annotated[int, Field(alias="positions")]
    max_views: Annotated[int, Field(alias="views")]
    camera_changes: Annotated[list[str], Field(alias="changes")]
    results: list[MethodResult]
    cameras: list[CameraResult]
    camera_subsets: Annotated[list[CameraSubsetResult], Field(alias="kept")]


def sample_sequence(sequence: LabeledSequence, max_frame_count: int) -> LabeledSequence:
    """Keep about `max_frame_count` labeled frames, in evenly spaced contiguous segments, and their warm-up frames."""
    labeled_indices = np.array(list(sequence.positions))
    if len(labeled_indices) > max_frame_count:
        segment_length = math.ceil(max_frame_count / SEGMENT_COUNT)
        chunks = np.array_split(labeled_indices, SEGMENT_COUNT)
        labeled_indices = np.concatenate([chunk[:segment_length] for chunk in chunks])
    target_indices = labeled_indices[:, None] - np.array(WARMUP_OFFSETS_S) * sequence.fps
    preceding_indices = sequence.frame_indices[sequence.frame_indices.searchsorted(target_indices)]
    warmup_indices = np.setdiff1d(preceding_indices, list(sequence.positions))
    return sequence.select_frames(np.union1d(labeled_indices, warmup_indices))


def compute_detection_results(
    engine: Engine,
    engine_name: str,
    manifest: DetectionManifest,
    rig: DetectionRig,
    sequence: LabeledSequence,
    max_views: int,
    seed: int,
) -> DetectionResults:
    """Compare all policies on `sequence`, and measure the effect of disabling cameras at `max_views`."""
    camera_changes = manifest.describe_camera_changes(sequence.recording.calibrations)
    baseline_setup = ComparisonSetup(ComparisonMethod.LEARNED, max_views)
    curve_setups = _list_curve_setups(rig, max_views)
    ablation_setups = {
        camera_id: ComparisonSetup(ComparisonMethod.LEARNED, max_views, frozenset([camera_id]))
        for camera_id in rig.camera_ids
        if len(rig.cameras) > 1
    }
    # The manifest's fixed subsets are valid only for the cameras that the model was trained with.
    subsets_by_setup = {} if camera_changes else _select_camera_subsets(manifest, rig, max_views)
    setups = [baseline_setup, *curve_setups, *ablation_setups.values(), *subsets_by_setup]
    evaluators = compare_policies(engine, manifest, rig, sequence, setups, seed)
    baseline = evaluators[baseline_setup]
    timestamps_s = np.array(list(sequence.positions)) / sequence.fps

    def compute_difference(setup: ComparisonSetup, reference: ComparisonSetup = baseline_setup) -> Difference:
        return compute_moda_difference(evaluators[setup].metrics, evaluators[reference].metrics, timestamps_s)

    method_results = [
        MethodResult(
            method=setup.method,
            views=setup.max_views,
            moda=round(evaluators[setup].metrics.moda, 2),
            against_learned=compute_difference(setup, ComparisonSetup(ComparisonMethod.LEARNED, setup.max_views)),
            **evaluators[setup].compute_costs(),
        )
        for setup in curve_setups
    ]
    camera_results = [
        CameraResult(
            camera_id=camera_id,
            usage=baseline.camera_usage[camera_id],
            ablation_difference=compute_difference(ablation_setups[camera_id]) if ablation_setups else None,
        )
        for camera_id in rig.camera_ids
    ]
    subset_results = [
        CameraSubsetResult(
            camera_ids=camera_ids,
            moda=round(evaluators[setup].metrics.moda, 2),
            difference=compute_difference(setup),
            coverage=evaluators[setup].compute_costs()["coverage"],
        )
        for setup, camera_ids in reversed(subsets_by_setup.items())
    ]
    return DetectionResults(
        rig=rig.name,
        recording=sequence.recording.directory.resolve().name,
        engine=engine_name,
        is_simulated=sequence.recording.settings.simulated,
        has_pseudo_labels=sequence.has_pseudo_labels,
        frame_count=baseline.metrics.frame_count,
        position_count=baseline.metrics.ground_truth_count,
        max_views=max_views,
        camera_changes=camera_changes,
        results=method_results,
        cameras=camera_results,
        camera_subsets=subset_results,
    )


def _list_curve_setups(rig: DetectionRig, max_views: int) -> list[ComparisonSetup]:
    """Return the all-views setup, followed by every method at up to five smaller view counts."""
    camera_count = len(rig.cameras)
    candidate_counts = {*STANDARD_VIEW_COUNTS, max_views, round(LARGE_VIEW_COUNT_FRACTION * camera_count)}
    view_counts = sorted(view_count for view_count in candidate_counts if view_count < camera_count)
    max_oracle_views = max(MAX_ORACLE_VIEWS, rig.views)
    partial_setups = [
        ComparisonSetup(method, view_count)
        for view_count in view_counts
        for method in ComparisonMethod
        if method is not ComparisonMethod.ORACLE or view_count <= max_oracle_views
    ]
    return [ComparisonSetup(ComparisonMethod.LEARNED, camera_count), *partial_setups]


def _select_camera_subsets(
    manifest: DetectionManifest, rig: DetectionRig, max_views: int
) -> dict[ComparisonSetup, list[str]]:
    """Return the best fixed subsets of evenly spaced sizes, keyed by the setup that disables all other cameras."""
    max_size = len(rig.cameras) - 1
    sizes = set(np.linspace(1, max_size, min(MAX_CAMERA_SUBSET_COUNT, max_size)).round())
    return {
        ComparisonSetup(ComparisonMethod.LEARNED, max_views, frozenset(rig.camera_ids) - set(subset)): subset
        for subset in manifest.fixed_sets
        if len(subset) in sizes
    }
