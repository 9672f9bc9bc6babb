"""Validates the options of `trainer.evaluate`, and runs the evaluation for the rig's task."""

from edge.config.rig import ClassificationRig, DetectionRig
from edge.errors import FewviewError
from trainer.evaluation.classification import evaluate_classifier
from trainer.evaluation.common import EvaluationSummary
from trainer.evaluation.detection import evaluate_detector, evaluate_detector_counts
from trainer.options import EvaluationOptions


def evaluate_model(rig: DetectionRig | ClassificationRig, options: EvaluationOptions) -> EvaluationSummary:
    """Evaluate the model of `rig` on `options.data_path`, and write the report if `options` requests one."""
    if options.use_torch and options.precision:
        raise FewviewError("--precision selects an engine, but --torch uses none. Remove one of them.")
    if options.report_directory:
        # Only the report needs matplotlib, which is slow to import and absent from a runtime installation.
        from trainer.reporting.html import check_report_directory

        check_report_directory(options.report_directory)
    max_views = rig.resolve_max_views(options.views)

    if isinstance(rig, ClassificationRig):
        if options.keyframe_s or options.counts_path:
            flag = "--counts" if options.counts_path else "--keyframe-s"
            raise FewviewError(f"This rig's task is classification. Remove {flag}.")
        return evaluate_classifier(rig, options, max_views)
    if options.all_first_views:
        raise FewviewError("This rig's task is detection. Remove --all-first-views.")
    if options.counts_path:
        if options.report_directory or options.keyframe_s:
            raise FewviewError("--report and --keyframe-s require labels. Remove them, or remove --counts.")
        return evaluate_detector_counts(rig, options, max_views, options.counts_path)
    return evaluate_detector(rig, options, max_views)
