"""`trainer.evaluate` for classification rigs."""

import functools
import logging
from typing import cast

from edge.config.rig import ClassificationRig
from edge.datasets.object_dataset import ObjectDataset
from edge.enums import Split
from edge.runtime.factory import open_model
from edge.selection.loop import SelectionConfig
from trainer.classification.cached_classifier import CachedClassifier
from trainer.classification.evaluator import evaluate_objects
from trainer.evaluation.common import EvaluationSummary, describe_selection, get_run_metadata, load_torch_engine
from trainer.options import DEFAULT_REPORT_OBJECT_COUNT, EvaluationOptions

logger = logging.getLogger(__name__)


def evaluate_classifier(rig: ClassificationRig, options: EvaluationOptions, max_views: int) -> EvaluationSummary:
    """Evaluate the rig's model on the object dataset at `options.data_path`, and write the report if requested."""
    dataset = ObjectDataset.from_rig(rig, options.data_path, None if options.use_all_splits else Split.TEST)
    config = SelectionConfig(max_views, options.policy, options.seed)
    load_engine = functools.partial(load_torch_engine, options)
    with open_model(rig, options.model_path, precision=options.precision, load_engine=load_engine) as loaded:
        description = _describe_evaluation(rig, options, max_views, dataset, loaded.engine_name)
        classifier = CachedClassifier(loaded.engine, loaded.model.manifest, rig)
        evaluation = evaluate_objects(classifier, dataset.samples, config, options.all_first_views)
        if options.report_directory:
            # Only the report needs torch and matplotlib, which are slow to import.
            from trainer.classification.network import ClassificationNetwork
            from trainer.model_loading import load_network
            from trainer.reporting.classification_report import write_classification_report

            page_path = write_classification_report(
                options.report_directory,
                description=description,
                dataset=dataset,
                evaluation=evaluation,
                classifier=classifier,
                network=cast(ClassificationNetwork, load_network(loaded.model)),
                seed=options.seed,
                max_object_count=options.report_sample_count or DEFAULT_REPORT_OBJECT_COUNT,
            )
            logger.info("Wrote %s.", page_path)

    metadata = get_run_metadata(options, max_views, loaded.engine_name, dataset.settings.simulated)
    return EvaluationSummary(
        values={**evaluation.to_dict(rig.threshold), "objects": len(dataset.samples), **metadata},
        lines=[description, *evaluation.format_lines(rig.threshold)],
    )


def _describe_evaluation(
    rig: ClassificationRig, options: EvaluationOptions, max_views: int, dataset: ObjectDataset, engine_name: str
) -> str:
    noun = "simulated objects" if dataset.settings.simulated else "objects"
    selection = describe_selection(rig, options, max_views)
    if options.all_first_views:
        selection += " from every first view"
    return f"{options.data_path.resolve().name}: {len(dataset.samples)} {noun}, {selection}, on {engine_name}"
