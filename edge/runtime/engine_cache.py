"""Build, validate and cache a model's engines for this machine. Only an engine that passed validation is loaded."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError

from edge.enums import Precision
from edge.errors import FewviewError
from edge.inference.backends import create_backend
from edge.inference.engine import Backend, Engine, NonFiniteOutputError, Plans
from edge.inference.manifest import GraphName
from edge.inference.model_directory import REFERENCE_FILE, ModelDirectory
from edge.runtime.engine_selection import PrecisionChoice, select_precision
from edge.runtime.engine_validation import InferenceOutputs, ValidationResult, compare_outputs, run_inference
from edge.utils.files import write_atomic
from edge.utils.hashing import compute_sha256
from edge.utils.records import Record

logger = logging.getLogger(__name__)

PRECISION_VARIABLE = "FEWVIEW_PRECISION"
METADATA_FILE = "receipt.json"
CACHE_KEY_LENGTH = 16  # hexadecimal digits

CacheEntry = tuple[ValidationResult, Plans]  # the plans are empty unless the result is accepted


class CacheMetadata(Record):
    """The content of a cache directory's `METADATA_FILE`."""

    backend_identity: Annotated[str, Field(alias="identity")]
    validation: Annotated[ValidationResult, Field(alias="verdict")]
    plan_hashes: Annotated[dict[GraphName, str], Field(alias="hashes")]


class EngineCache:
    """The compiled plans of one model at one precision on one backend.

    The name of `directory` has a hash of everything that the plans and their validation depend on.
    """

    def __init__(self, model: ModelDirectory, precision: Precision, backend: Backend) -> None:
        if precision not in model.manifest.graphs:
            raise FewviewError(f"The model in {model.path} has not been exported. Run: {model.export_command}")
        self._model = model
        self._precision = precision
        self._backend = backend
        self._graph_files = model.manifest.graphs[precision]
        source_hashes = [model.manifest.hashes.get(name, "") for name in (*self._graph_files.values(), REFERENCE_FILE)]
        cache_key = _compute_cache_key([backend.identity, *source_hashes])
        self.directory = _get_cache_root(model) / f"{precision.value}-{cache_key}"

    def read_entry(self) -> CacheEntry | None:
        """Return the stored validation result and plans, or None if they are missing or corrupt."""
        try:
            metadata = CacheMetadata.model_validate_json((self.directory / METADATA_FILE).read_bytes())
            plans = {graph_name: self._get_plan_path(graph_name).read_bytes() for graph_name in metadata.plan_hashes}
        except (FileNotFoundError, ValidationError):
            return None
        if _hash_plans(plans) != metadata.plan_hashes or metadata.backend_identity != self._backend.identity:
            return None
        return metadata.validation, plans

    def build_entry(self) -> CacheEntry:
        """Compile the graphs unless their plans are cached, validate the engine, and store the result."""
        graphs = {graph_name: self._model.read_file(name) for graph_name, name in self._graph_files.items()}
        reference = InferenceOutputs.from_bytes(self._model.read_file(REFERENCE_FILE))
        cached_entry = self.read_entry()
        plans = cached_entry[1] if cached_entry else {}
        error_types: tuple[type[Exception], ...] = (*self._backend.error_types, NonFiniteOutputError)
        try:
            if not plans:
                plans = {graph_name: self._backend.compile_graph(graph) for graph_name, graph in graphs.items()}
            with self._backend.load_engine(plans) as engine:
                outputs = run_inference(engine, self._model)
        except error_types as error:
            summary = f"{str(error).strip()} (export.build_engines repeats this build)"
            validation = ValidationResult(precision=self._precision, is_accepted=False, summary=summary, is_error=True)
        else:
            validation = compare_outputs(self._precision, outputs, reference)
        accepted_plans = plans if validation.is_accepted else {}
        self._write_entry(validation, accepted_plans)
        return validation, accepted_plans

    def _write_entry(self, validation: ValidationResult, plans: Plans) -> None:
        for graph_name, plan in plans.items():
            write_atomic(self._get_plan_path(graph_name), plan)
        metadata = CacheMetadata(
            backend_identity=self._backend.identity, validation=validation, plan_hashes=_hash_plans(plans)
        )
        write_atomic(self.directory / METADATA_FILE, metadata.model_dump_json(indent=1, exclude_defaults=True).encode())

    def _get_plan_path(self, graph_name: GraphName) -> Path:
        return self.directory / f"{graph_name}.plan"


def open_engine(
    model: ModelDirectory, precision: Precision | None = None, thread_count: int | None = None
) -> tuple[Engine, str]:
    """Load an engine for `model`, building and validating it first if it is not cached.

    Args:
        model: An exported model.
        precision: The only precision to try. The default is FEWVIEW_PRECISION, or else that of `select_precision`.
        thread_count: The number of CPU inference threads; None uses all cores.

    Returns:
        The engine, which the caller must close, and its name, such as "OpenVINO int8".
    """
    backend = create_backend(thread_count)
    precision = precision or get_configured_precision()
    caches = {
        candidate: EngineCache(model, candidate, backend) for candidate in ([precision] if precision else Precision)
    }
    plans_by_precision = _collect_accepted_plans(caches)
    if not plans_by_precision:
        raise FewviewError(
            f"No engine matches the trained network on this machine. For details: {model.export_command}"
        )
    if precision is None:
        choice = get_precision_choice(model, backend, plans_by_precision)
        for comparison in choice.comparisons:
            logger.info("%s", comparison)
        precision = choice.precision
    try:
        return backend.load_engine(plans_by_precision[precision]), f"{backend.name} {precision.value}"
    except backend.error_types as error:
        raise FewviewError(f"The engines in {caches[precision].directory} cannot be loaded: {error}") from None


def get_configured_precision() -> Precision | None:
    """Return the precision that FEWVIEW_PRECISION names, or None if it is unset or empty."""
    name = os.environ.get(PRECISION_VARIABLE)
    try:
        return Precision(name) if name else None
    except ValueError:
        raise FewviewError(f"{PRECISION_VARIABLE} must be int8, fp16 or fp32; got {name!r}.") from None


def get_precision_choice(
    model: ModelDirectory, backend: Backend, plans_by_precision: Mapping[Precision, Plans]
) -> PrecisionChoice:
    """Return the choice among the accepted engines in `plans_by_precision`.

    It is measured once and stored, so that it does not vary between starts with the machine's load.
    """
    cache_names = sorted(EngineCache(model, precision, backend).directory.name for precision in plans_by_precision)
    path = _get_cache_root(model) / f"choice-{_compute_cache_key(cache_names)}.json"
    with suppress(FileNotFoundError, ValidationError):
        stored_choice = PrecisionChoice.model_validate_json(path.read_bytes())
        if stored_choice.precision in plans_by_precision:
            return stored_choice
    logger.info("Comparing the speed and the results of the precisions, once for this machine.")
    choice = select_precision(model, backend, plans_by_precision)
    write_atomic(path, choice.model_dump_json(indent=1).encode())
    return choice


def _collect_accepted_plans(caches: Mapping[Precision, EngineCache]) -> dict[Precision, Plans]:
    """Return the plans of the precisions that pass validation, building those that have no stored result.

    A build that ended in an error, such as running out of memory, is repeated only if no stored engine is accepted.
    """
    stored_entries = {precision: cache.read_entry() for precision, cache in caches.items()}
    has_accepted_entry = any(entry and entry[0].is_accepted for entry in stored_entries.values())
    plans_by_precision = {}
    for precision, entry in stored_entries.items():
        if entry is None or (entry[0].is_error and not has_accepted_entry):
            logger.info("Building the %s engines, once for this machine.", precision.value)
            entry = caches[precision].build_entry()
        validation, plans = entry
        if validation.is_accepted:
            plans_by_precision[precision] = plans
        else:
            logger.warning("%s", validation)
    return plans_by_precision


def _compute_cache_key(parts: list[str]) -> str:
    return compute_sha256("\n".join(parts).encode())[:CACHE_KEY_LENGTH]


def _hash_plans(plans: Plans) -> dict[GraphName, str]:
    return {graph_name: compute_sha256(plan) for graph_name, plan in plans.items()}


def _get_cache_root(model: ModelDirectory) -> Path:
    """Return `engines` in the model directory, or in the user's cache if the model is bundled or read-only."""
    if model.is_writable:
        return model.path / "engines"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fewview" / "engines"
