"""The classification task of the training pipeline."""

import dataclasses
import logging
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator, PartialState
from torch import Tensor

from edge.config.rig import ClassificationRig
from edge.errors import FewviewError
from edge.inference.manifest import ClassificationManifest
from edge.inference.model_directory import ModelDirectory
from edge.utils.hashing import format_digest_value
from trainer.classification.config import PRESETS, ClassificationTrainConfig
from trainer.classification.dataset import TrainValidationSplit
from trainer.classification.feature_cache import FeatureCache
from trainer.classification.fixed_subsets import find_best_fixed_subsets
from trainer.classification.metric_learning import fit_metric
from trainer.classification.network import ClassificationNetwork
from trainer.classification.sample_frames import write_sample_frames
from trainer.classification.selector_training import ClassificationSelectorTrainer
from trainer.classification.train_step import create_classification_training_spec
from trainer.classification.validation import fit_temperatures, measure_accuracies
from trainer.classification.view_datasets import TrainingViewDataset, ValidationViewDataset
from trainer.core.task import Task, apply_overrides, format_digest_record, resolve_configs
from trainer.core.train_loop import TrainingSpec
from trainer.options import CLASSIFICATION_OPTIONS, Reinforcing, TrainOptions

logger = logging.getLogger(__name__)

CACHED_VIEWS_PER_STEP = 16
MAX_CACHED_VIEW_COUNT = 24_000
MIN_VALIDATION_VIEW_COUNT = 960  # a smaller validation split is extended with augmented copies


class ClassificationTask(Task[ClassificationManifest]):
    """Trains a classifier and its selector on the object datasets in `options.data`."""

    config: ClassificationTrainConfig

    def __init__(
        self, rig: ClassificationRig, options: TrainOptions, init_model: ModelDirectory[ClassificationManifest] | None
    ) -> None:
        super().__init__(rig, options, init_model)
        self._max_views = rig.views
        architecture, config = resolve_configs(PRESETS, options, init_model)
        self._architecture = architecture.model_copy(update=options.get_overrides("backbone", *CLASSIFICATION_OPTIONS))
        if self._architecture.reinforcing is Reinforcing.OFF:
            options.reject_flags("The Reinforcing block is disabled", "reinforce_after")
        self._split = TrainValidationSplit.load(rig, options.data)
        self._input_size = self._architecture.compute_input_size(self._split.compute_aspect_ratio())
        if init_model and self.is_selector_only:
            manifest = init_model.manifest
            new_classes = sorted(set(self._split.classes) - set(manifest.classes))
            if new_classes:
                raise FewviewError(
                    f"--data has classes that the model was not trained on: {', '.join(new_classes)}. "
                    "Remove --selector-only."
                )
            self._split = dataclasses.replace(self._split, classes=manifest.classes)
            self._input_size = manifest.layout.input_size
        self.config = apply_overrides(config, options).scale_to_dataset(len(self._split.training))

    def describe_data(self) -> str:
        """Return the split sizes and the input size, for the log."""
        split = self._split
        width, height = self._input_size
        return (
            f"Training on {len(split.training)} objects of {len(split.classes) - 1} classes and validating on "
            f"{len(split.validation)}, at {width}x{height}"
        )

    def build_network(self, weights: dict[str, Tensor] | None) -> ClassificationNetwork:
        """Build the network, and load those of `weights` that are compatible with it."""
        self._network = ClassificationNetwork(
            self._architecture,
            self._input_size,
            camera_count=len(self._camera_ids),
            class_count=len(self._split.classes),
            pretrained=self.config.pretrained and not weights,
        )
        if weights:
            self._load_compatible_weights(weights)
        return self._network

    def create_training_spec(self) -> TrainingSpec:
        """Return the specification of the classifier's training phase."""
        process_count = PartialState().num_processes
        return create_classification_training_spec(self._network, self._split, self.config, process_count)

    def train_selector(self, accelerator: Accelerator) -> None:
        """Train the selector. Unless `is_selector_only`, then train it jointly with the head, and fit the metric."""
        config = self.config
        network = self._network
        network.to(accelerator.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        cached_view_count = min(CACHED_VIEWS_PER_STEP * config.steps, MAX_CACHED_VIEW_COUNT)
        object_count = math.ceil(cached_view_count / len(self._camera_ids))
        # A different seed gives augmented samples that the classifier has not been trained on.
        dataset = TrainingViewDataset(self._split, self._input_size, config.seed + 1, config.augmentation)
        cache = FeatureCache.from_dataset(dataset, object_count, network, accelerator)
        selector_trainer = ClassificationSelectorTrainer(network, cache, self._max_views, config, accelerator)
        selector_trainer.train_selector()
        if not self.is_selector_only:
            selector_trainer.train_jointly()
            self._fit_retrieval_metric(cache)

    def finalize(self, output_directory: Path, accelerator: Accelerator) -> ClassificationManifest:
        """Choose the fixed subsets and temperatures on the validation split, and write the sample frames."""
        logger.info("Selecting fixed camera subsets and calibrating scores on the validation split.")
        split = self._split
        network = self._network
        validation_count = len(split.validation)
        dataset = ValidationViewDataset(split, self._input_size, self.config.augmentation)
        object_count = max(validation_count, MIN_VALIDATION_VIEW_COUNT // len(self._camera_ids))
        cache = FeatureCache.from_dataset(dataset, object_count, network, accelerator, is_sharded=False)
        fixed_subsets = find_best_fixed_subsets(network, cache)
        write_sample_frames(output_directory, split, self._camera_ids, self._input_size)
        self._manifest = ClassificationManifest(
            **self._get_common_manifest_fields(self._architecture, fixed_subsets, simulated=split.is_simulated),
            cameras=self._camera_ids,
            classes=split.classes,
            layout=network.layout,
            temperatures=fit_temperatures(network, cache, validation_count),
            validation=measure_accuracies(
                network, cache, validation_count, self._max_views, fixed_subsets[self._max_views - 1]
            ),
        )
        return self._manifest

    def summarize_validation(self) -> list[str]:
        """Return one line per validation accuracy in the manifest."""
        camera_count = len(self._camera_ids)
        lines = []
        for result in self._manifest.validation:
            policy = "all" if result.max_views == camera_count else result.policy
            lines.append(f"{result.max_views} of {camera_count} views, {policy}: {result.accuracy:.1f}%")
        return lines

    def _iter_digest_parts(self) -> Iterator[str]:
        # The digest is stored with checkpoints, so this text, including the type names, is a file format.
        architecture_text = format_digest_record("ObjectArchitecture", self._architecture)
        config_text = format_digest_record("ObjectRecipe", self.config)
        yield f"({architecture_text}, {config_text}, {self._input_size!r})"
        for sample in self._split.training:
            file_sizes = [Path(file).stat().st_size for file in sample.files.values()]
            yield format_digest_value((sample.name, sample.label, sample.preprocessors, file_sizes))

    def _load_compatible_weights(self, weights: dict[str, Tensor]) -> None:
        """Load the weights whose shapes match, except the selector's, and the output layer's if the classes differ."""
        has_same_classes = self.init_model is not None and self.init_model.manifest.classes == self._split.classes
        excluded_prefixes = ("selector.",) if has_same_classes else ("selector.", "head.classes.")
        initial_weights = self._network.state_dict()
        compatible_weights = {
            key: weights[key]
            for key, tensor in initial_weights.items()
            if not key.startswith(excluded_prefixes) and weights[key].shape == tensor.shape
        }
        self._network.load_state_dict(initial_weights | compatible_weights)

    def _fit_retrieval_metric(self, cache: FeatureCache) -> None:
        """Fit the metric on each object's descriptors from `max_views` random views and from all views."""
        head = self._network.head
        rng = np.random.default_rng(self.config.seed)
        object_indices = np.arange(cache.object_count)
        descriptor_batches = []
        for view_count in (self._max_views, len(self._camera_ids)):
            camera_indices = cache.sample_camera_indices(cache.object_count, view_count, rng)
            with torch.no_grad():
                _, descriptors = cache.run_head(head, object_indices, camera_indices)
            descriptor_batches.append(descriptors)
        labels = cache.labels.repeat(len(descriptor_batches))
        fit_metric(head.metric, torch.cat(descriptor_batches), labels, self.config.seed)
