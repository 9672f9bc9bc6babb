"""The engine selection and the output fields that the evaluations of both tasks share."""

from collections.abc import Collection
from dataclasses import dataclass

from edge.config.rig import Rig
from edge.inference.engine import Engine
from edge.inference.model_directory import ModelDirectory
from trainer.options import EvaluationOptions

TORCH_ENGINE_NAME = "torch fp32"


@dataclass(frozen=True)
class EvaluationSummary:
    """The result of an evaluation, as the object that `--json` prints and as lines of text."""

    values: dict[str, object]
    lines: list[str]


def load_torch_engine(options: EvaluationOptions, model: ModelDirectory) -> tuple[Engine, str] | None:
    """Return a PyTorch engine for `model` and its name, or None if the compiled engines are to be evaluated.

    PyTorch is used with `options.use_torch`, or if the model has not been exported and no precision is requested.
    With `options` bound, this is the `load_engine` argument of `open_model`.
    """
    if options.precision or (model.manifest.graphs and not options.use_torch):
        return None

    # An exported model can be evaluated without torch installed.
    from trainer.core.torch_engine import TorchEngine
    from trainer.model_loading import load_network

    return TorchEngine(load_network(model)), TORCH_ENGINE_NAME


def get_run_metadata(
    options: EvaluationOptions, max_views: int, engine_name: str, is_simulated: bool
) -> dict[str, object]:
    """Return the JSON fields that describe how the evaluation was run."""
    return {"views": max_views, "policy": options.policy.value, "engine": engine_name, "simulated": is_simulated}


def describe_selection(
    rig: Rig, options: EvaluationOptions, max_views: int, masked_camera_ids: Collection[str] = ()
) -> str:
    """Return a phrase such as "2 of 7 views, learned policy", which also lists any `masked_camera_ids`."""
    views = f"{max_views} of {len(rig.cameras)} views"
    if masked_camera_ids:
        views = f"up to {views} (masked: {', '.join(masked_camera_ids)})"
    return f"{views}, {options.policy.value} policy"
