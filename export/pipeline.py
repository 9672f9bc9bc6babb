"""Finds models, exports their missing graphs and builds their engines. Only exporting imports torch."""

import logging
from pathlib import Path

from edge.config.loading import load_rig
from edge.config.rig import ClassificationRig
from edge.enums import Precision
from edge.errors import FewviewError
from edge.inference.backends import create_backend
from edge.inference.engine import Backend, Plans
from edge.inference.model_directory import (
    REFERENCE_FILE,
    ModelDirectory,
    find_classification_model,
    find_detection_model,
    list_local_models,
)
from edge.runtime.engine_cache import PRECISION_VARIABLE, EngineCache, get_configured_precision, get_precision_choice

logger = logging.getLogger(__name__)


def build_engines(rig_name: str | None, model_path: Path | None, precision: Precision | None) -> None:
    """Build and validate engines, printing each result as it becomes available.

    Args:
        rig_name: A rig file, or the name of a bundled one.
        model_path: The model directory. Defaults to the rig's, or without a rig to every model under ./models.
        precision: The only precision to build. None builds all.

    Raises:
        FewviewError: If all engines of some model fail validation.
    """
    models = _find_models(rig_name, model_path)
    backend = create_backend()
    failed_paths = []
    for model in models:
        exported_model = _ensure_exported(model)
        exported_model.add_missing_checksum()
        plans_by_precision = _build_model_engines(exported_model, backend, precision)
        if not plans_by_precision:
            failed_paths.append(str(model.path))
        elif precision is None:
            _print_precision_choice(exported_model, backend, plans_by_precision)
    if failed_paths:
        raise FewviewError(f"No engine of {', '.join(failed_paths)} matches its trained network on this machine.")


def _find_models(rig_name: str | None, model_path: Path | None) -> list[ModelDirectory]:
    if rig_name is None:
        return [ModelDirectory.open(model_path)] if model_path else list_local_models()
    rig = load_rig(rig_name)
    if isinstance(rig, ClassificationRig):
        return [find_classification_model(rig, model_path)]
    return [find_detection_model(rig, model_path, simulated=True)]


def _ensure_exported(model: ModelDirectory) -> ModelDirectory:
    """Return `model`, after exporting it if its graphs or reference outputs are missing or corrupt."""
    graph_files = [file_name for graphs in model.manifest.graphs.values() for file_name in graphs.values()]
    if graph_files and all(model.is_file_intact(file_name) for file_name in [*graph_files, REFERENCE_FILE]):
        return model
    logger.info("Exporting the ONNX graphs of %s, which are missing or corrupt.", model.path)
    from export.onnx_export import export_graphs

    return export_graphs(model)


def _build_model_engines(
    model: ModelDirectory, backend: Backend, precision: Precision | None
) -> dict[Precision, Plans]:
    """Build the engines of one model, and return the plans of the precisions that pass validation."""
    print(f"{model.path}, with {backend.name}:", flush=True)
    plans_by_precision = {}
    for candidate in [precision] if precision else Precision:
        validation, plans = EngineCache(model, candidate, backend).build_entry()
        print(f"  {validation}", flush=True)
        if validation.is_accepted:
            plans_by_precision[candidate] = plans
    return plans_by_precision


def _print_precision_choice(
    model: ModelDirectory, backend: Backend, plans_by_precision: dict[Precision, Plans]
) -> None:
    if configured_precision := get_configured_precision():
        print(f"  {PRECISION_VARIABLE} restricts edge.run to {configured_precision.value}.")
        return
    choice = get_precision_choice(model, backend, plans_by_precision)
    for comparison in choice.comparisons:
        print(f"  {comparison}")
    print(f"  edge.run will use {choice.precision.value}.")
