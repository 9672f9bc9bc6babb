"""The interface between the training pipeline and a task, and the config handling that both tasks share."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from pathlib import Path
from typing import Any, Generic, TypeVar

from accelerate import Accelerator
from pydantic import BaseModel
from torch import Tensor

from edge.config.rig import Rig
from edge.inference.manifest import Manifest
from edge.inference.model_directory import ModelDirectory
from edge.utils.hashing import format_digest_value
from edge.utils.records import Record
from trainer.core.config import TrainConfig, parse_manifest_section
from trainer.core.train_loop import TrainingSpec
from trainer.models.base import Network
from trainer.options import Preset, TrainOptions

# Keys of a manifest's `training` section that describe the data, and are not fields of a `TrainConfig`.
METADATA_KEYS = ("simulated", "model_labelled")

ManifestT = TypeVar("ManifestT", bound=Manifest)
ArchitectureT = TypeVar("ArchitectureT", bound=Record)
ConfigT = TypeVar("ConfigT", bound=TrainConfig)


class Task(ABC, Generic[ManifestT]):
    """The task-specific steps of a training run. `run_training` calls the public methods in their order here.

    Attributes:
        config: The hyperparameters. The subclass's constructor sets them.
        init_model: The model whose weights initialize the network, if any.
        is_selector_only: Whether the task network of `init_model` stays frozen.
    """

    config: TrainConfig

    def __init__(self, rig: Rig, options: TrainOptions, init_model: ModelDirectory[ManifestT] | None) -> None:
        self.init_model = init_model
        self.is_selector_only = options.selector_only
        self._rig_name = rig.name
        self._camera_ids = rig.camera_ids

    def load_data(self) -> None:
        """Do the slow part of opening the data, such as pseudo-labeling. The destination is validated and locked."""

    def compute_digest(self) -> str:
        """Return the SHA-256 digest of the data and the config that a checkpoint depends on."""
        digest = hashlib.sha256()
        for part in self._iter_digest_parts():
            digest.update(part.encode() if isinstance(part, str) else part)
        return digest.hexdigest()

    @abstractmethod
    def describe_data(self) -> str:
        """Return a one-line description of the training and validation data, for the log."""

    @abstractmethod
    def build_network(self, weights: dict[str, Tensor] | None) -> Network:
        """Build the network, initialized from the `weights` of `init_model` if there is one."""

    @abstractmethod
    def create_training_spec(self) -> TrainingSpec:
        """Return the module, dataset and loss of the main training loop."""

    @abstractmethod
    def train_selector(self, accelerator: Accelerator) -> None:
        """Train the selector alone and then, unless `is_selector_only`, jointly with the task network's head."""

    @abstractmethod
    def finalize(self, output_directory: Path, accelerator: Accelerator) -> ManifestT:
        """Tune the settings that need validation data, write the sample frames, and return the manifest."""

    @abstractmethod
    def summarize_validation(self) -> list[str]:
        """Return lines that report the validation results to the user."""

    @abstractmethod
    def _iter_digest_parts(self) -> Iterator[str | bytes]:
        """Yield the input of `compute_digest`. It is a stored format: a change invalidates existing checkpoints."""

    def _get_common_manifest_fields(
        self, architecture: Record, fixed_subsets: Sequence[Sequence[int]], **metadata: bool
    ) -> dict[str, Any]:
        """Return the manifest fields of both tasks. `fixed_subsets` has camera indices; see `METADATA_KEYS`."""
        return {
            "rig": self._rig_name,
            "fixed_sets": [[self._camera_ids[index] for index in subset] for subset in fixed_subsets],
            "architecture": architecture.model_dump(mode="json"),
            "training": self.config.model_dump(mode="json") | metadata,
        }


def resolve_configs(
    presets: Mapping[Preset, tuple[ArchitectureT, ConfigT]], options: TrainOptions, init_model: ModelDirectory | None
) -> tuple[ArchitectureT, ConfigT]:
    """Return the architecture and the training config of `init_model`, or of the selected preset without one.

    The step count always comes from the preset, because that of `init_model` was chosen for other data.
    """
    architecture, config = presets[options.preset or Preset.LEAN]
    if init_model is None:
        return architecture, config
    manifest = init_model.manifest
    stored_config = {key: value for key, value in manifest.training.items() if key not in METADATA_KEYS}
    return (
        parse_manifest_section(type(architecture), manifest.architecture, "architecture"),
        parse_manifest_section(type(config), stored_config | {"steps": config.steps}, "training"),
    )


def apply_overrides(config: ConfigT, options: TrainOptions) -> ConfigT:
    """Return a copy of `config` with the hyperparameters that were given on the command line."""
    return config.model_copy(update=options.get_overrides("seed", "steps", "pretrained", "scheme"))


def format_digest_record(type_name: str, record: BaseModel) -> str:
    """Return the digest text `type_name(key=value, ...)` of `record`, with its stored keys in field order."""
    arguments = []
    for name, field in type(record).model_fields.items():
        key = field.alias or name
        value = getattr(record, name)
        if isinstance(value, Enum):
            # The key names the enumeration, so the text does not depend on the class name.
            value_text = f"<{key.capitalize()}.{value.name}: {value.value!r}>"
        else:
            value_text = format_digest_value(value)
        arguments.append(f"{key}={value_text}")
    return f"{type_name}({', '.join(arguments)})"
