"""`trainer.evaluate` for detection rigs: against labeled positions, or against people counts."""

import functools
import logging
from contextlib import AbstractContextManager
from pathlib import Path

from edge.config.rig import DetectionRig
from edge.datasets.recording import Recording
from edge.inference.manifest import DetectionManifest
from edge.runtime.factory import LoadedModel, create_detection_loop, open_model
from trainer.detection.count_metrics import evaluate_counts, read_true_counts
from trainer.detection.dataset import DatasetSplit, LabeledSequence
from trainer.detection.evaluator import PolicyEvaluator
from trainer.detection.metrics import AGREEMENT_NOTE
from trainer.evaluation.common import EvaluationSummary, describe_selection, get_run_metadata, load_torch_engine
from trainer.options import DEFAULT_REPORT_FRAME_COUNT, EvaluationOptions

logger = logging.getLogger(__name__)


def evaluate_detector(rig: DetectionRig, options: EvaluationOptions, max_views: int) -> EvaluationSummary:
    """Evaluate the rig's model on the labeled recording at `options.data_path`, and write the report if requested."""
    split = DatasetSplit.ALL if options.use_all_splits else DatasetSplit.TEST
    sequence = LabeledSequence.open(options.data_path, rig, split)
    recording = sequence.recording
    is_simulated = recording.settings.simulated
    with _open_model(rig, options, is_simulated) as loaded:
        loop = create_detection_loop(
            loaded.engine, loaded.model, rig, recording, max_views, options.policy, options.seed
        )
        evaluator = PolicyEvaluator(loop, options.keyframe_s)
        evaluator.evaluate_sequence(sequence)
        if options.report_directory:
            # Only the report needs matplotlib, which is slow to import and absent from a runtime installation.
            from trainer.reporting.detection_report import write_detection_report

            page_path = write_detection_report(
                options.report_directory,
                engine=loaded.engine,
                engine_name=loaded.engine_name,
                manifest=loaded.model.manifest,
                rig=rig,
                sequence=sequence,
                max_views=max_views,
                seed=options.seed,
                max_frame_count=options.report_sample_count or DEFAULT_REPORT_FRAME_COUNT,
            )
            logger.info("Wrote %s.", page_path)

    _warn_about_masked_cameras(evaluator)
    metadata = get_run_metadata(options, max_views, loaded.engine_name, is_simulated)
    selection = describe_selection(rig, options, max_views, evaluator.mask_statistics.fractions)
    return EvaluationSummary(
        values={**_collect_values(evaluator, sequence), **metadata, "model_labelled": sequence.has_pseudo_labels},
        lines=[
            _describe_sequence(evaluator, sequence, options),
            f"{selection}, on {loaded.engine_name}",
            *_format_accuracy(evaluator, sequence),
            *_format_costs(evaluator, options.keyframe_s),
        ],
    )


def evaluate_detector_counts(
    rig: DetectionRig, options: EvaluationOptions, max_views: int, counts_path: Path
) -> EvaluationSummary:
    """Evaluate the rig's model on the recording at `options.data_path`, against the counts table at `counts_path`."""
    recording = Recording(options.data_path, rig.calibrations)
    true_counts = read_true_counts(counts_path, recording)
    is_simulated = recording.settings.simulated
    with _open_model(rig, options, is_simulated) as loaded:
        loop = create_detection_loop(
            loaded.engine, loaded.model, rig, recording, max_views, options.policy, options.seed
        )
        evaluator = PolicyEvaluator(loop, missing_camera_ids=recording.missing_camera_ids)
        metrics = evaluate_counts(evaluator, recording, true_counts)

    _warn_about_masked_cameras(evaluator)
    masked_fractions = evaluator.mask_statistics.fractions
    metadata = get_run_metadata(options, max_views, loaded.engine_name, is_simulated)
    source = f"{options.data_path} (simulated)" if is_simulated else str(options.data_path)
    selection = describe_selection(rig, options, max_views, masked_fractions)
    return EvaluationSummary(
        values={**metrics.to_dict(), "masked": masked_fractions, **metadata},
        lines=[f"{source}: {selection}, on {loaded.engine_name}", *metrics.format_lines()],
    )


def _open_model(
    rig: DetectionRig, options: EvaluationOptions, is_simulated: bool
) -> AbstractContextManager[LoadedModel[DetectionManifest]]:
    load_engine = functools.partial(load_torch_engine, options)
    return open_model(
        rig, options.model_path, simulated=is_simulated, precision=options.precision, load_engine=load_engine
    )


def _warn_about_masked_cameras(evaluator: PolicyEvaluator) -> None:
    for warning in evaluator.mask_statistics.format_warnings():
        logger.warning("%s", warning)


def _collect_values(evaluator: PolicyEvaluator, sequence: LabeledSequence) -> dict[str, object]:
    """Return the results under their JSON keys. Against pseudo-labels, only MODA is reported, as `agreement`."""
    metrics = evaluator.metrics
    accuracy = {"agreement": metrics.to_dict()["moda"]} if sequence.has_pseudo_labels else metrics.to_dict()
    return {
        **accuracy,
        "instants": metrics.frame_count,
        "true_positives": metrics.true_positives,
        "false_positives": metrics.false_positives,
        "false_negatives": metrics.false_negatives,
        **evaluator.compute_costs(),
        "usage": evaluator.camera_usage,
        "masked": evaluator.mask_statistics.fractions,
    }


def _describe_sequence(evaluator: PolicyEvaluator, sequence: LabeledSequence, options: EvaluationOptions) -> str:
    noun = "pseudo-labeled frames" if sequence.has_pseudo_labels else "labeled frames"
    if sequence.recording.settings.simulated:
        noun = f"simulated {noun}"
    if sequence.recording.is_public_dataset and not options.use_all_splits:
        noun = f"{noun} of its test split"
    metrics = evaluator.metrics
    return f"{options.data_path}: {metrics.frame_count} {noun}, {metrics.ground_truth_count} positions"


def _format_accuracy(evaluator: PolicyEvaluator, sequence: LabeledSequence) -> list[str]:
    if sequence.has_pseudo_labels:
        return [f"agreement {evaluator.metrics.moda:.1f}", AGREEMENT_NOTE]
    return [str(evaluator.metrics)]


def _format_costs(evaluator: PolicyEvaluator, keyframe_s: float) -> list[str]:
    costs = evaluator.compute_costs()
    streams = f" of streams with keyframes {keyframe_s:g} s apart" if keyframe_s else ""
    return [
        f"Encoded {costs['encoded_views']:.1f} views per tick, and decoded {costs['decoded_share']:.0%} "
        f"of the frames{streams}",
        f"Covered {costs['coverage']:.0%} of the floor; coverage forced {costs['forced_share']:.0%} of the selections",
    ]
