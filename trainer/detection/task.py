"""The training task of a detection rig."""

import logging
from collections.abc import Iterator
from pathlib import Path

import torch
from accelerate import Accelerator
from torch import Tensor

from edge.config.rig import DetectionRig
from edge.datasets.recording import has_ground_truth
from edge.errors import FewviewError
from edge.geometry.camera_model import Calibration
from edge.geometry.visibility import has_camera_moved
from edge.inference.manifest import DetectionManifest
from edge.inference.model_directory import ModelDirectory
from edge.utils.hashing import format_digest_value
from trainer.core.task import Task, apply_overrides, format_digest_record, resolve_configs
from trainer.core.torch_engine import TorchEngine
from trainer.core.train_loop import TrainingSpec
from trainer.detection.clips import RandomClipDataset
from trainer.detection.config import PRESETS, DetectionTrainConfig
from trainer.detection.dataset import (
    DatasetSplit,
    LabeledSequence,
    TrainValidationSplit,
    require_enough_positions,
    split_sequences,
)
from trainer.detection.fixed_subsets import encode_validation_clips, find_best_fixed_subsets
from trainer.detection.metrics import AGREEMENT_NOTE
from trainer.detection.network import DetectionNetwork
from trainer.detection.sample_frames import write_sample_frames
from trainer.detection.selector_training import DetectionSelectorTrainer
from trainer.detection.train_step import create_detector_training_spec
from trainer.detection.validation import tune_threshold
from trainer.options import Preset, TrainOptions
from trainer.pseudo_labels.pipeline import PseudoLabeler

logger = logging.getLogger(__name__)

PRUNING_CLIP_COUNT = 12  # a pruned backbone is refitted on the first frame of each clip


class DetectionTask(Task[DetectionManifest]):
    """Trains MVDet and its selector on recordings. Those without ground truth are pseudo-labeled first."""

    config: DetectionTrainConfig

    def __init__(
        self, rig: DetectionRig, options: TrainOptions, init_model: ModelDirectory[DetectionManifest] | None
    ) -> None:
        if options.preset is Preset.MVCNN:
            options.reject_flags("The mvcnn preset is a classifier, but this rig's task is detection", "preset")
        super().__init__(rig, options, init_model)
        self._rig = rig
        self._recording_directories = options.data
        self._is_simulator_only = bool(options.simulator_only)

        architecture, config = resolve_configs(PRESETS, options, init_model)
        if init_model:
            config = config.model_copy(update={"scheme": init_model.manifest.scheme})
        if options.backbone:
            architecture = architecture.with_backbone(options.backbone)
        if init_model and self.is_selector_only:
            layout = init_model.manifest.layout
            layout = layout.model_copy(update={"grid": layout.grid.replace_obstacles(rig.floor)})
            self._is_simulator_only |= init_model.manifest.simulator_only
        else:
            layout = architecture.compute_layout(rig)
        self.config = apply_overrides(config.limit_compute(layout, len(rig.cameras)), options)
        self._architecture = architecture
        self._layout = layout

    def load_data(self) -> None:
        """Generate any missing pseudo-labels, open the recordings, and split them."""
        rig = self._rig
        label_summaries = [
            PseudoLabeler(rig, directory).ensure_labels()
            for directory in self._recording_directories
            if not has_ground_truth(directory)
        ]
        self._label_warnings = [warning for summary in label_summaries for warning in summary.get_warnings()]
        for warning in self._label_warnings:
            logger.warning("%s", warning)
        self._sequences = [
            LabeledSequence.open(directory, rig, DatasetSplit.TRAIN) for directory in self._recording_directories
        ]
        self._has_pseudo_labels = any(sequence.has_pseudo_labels for sequence in self._sequences)
        if label_summaries:
            require_enough_positions(self._sequences, rig.floor)
        self._detector_split = split_sequences(self._sequences)
        self._selector_calibrations, self._selector_split = self._select_selector_data()

    def describe_data(self) -> str:
        """Return the numbers of labeled training and validation frames, and the input size."""
        training_count = sum(len(segment.positions) for segment in self._detector_split.training)
        validation_count = sum(len(block.positions) for block in self._detector_split.validation)
        width, height = self._layout.input_size
        label_type = "pseudo-labeled" if self._has_pseudo_labels else "labeled"
        return (
            f"Training on {training_count} {label_type} frames and validating on {validation_count}, "
            f"at {width}x{height}"
        )

    def build_network(self, weights: dict[str, Tensor] | None) -> DetectionNetwork:
        """Build the network, with the detector of `weights` if they are given, and always with a new selector."""
        sample_frames = None
        if self.config.pretrained and weights is None:
            dataset = RandomClipDataset(self._detector_split.training, self._layout, self.config)
            sample_frames = torch.cat([dataset[index].frames[0] for index in range(PRUNING_CLIP_COUNT)])
        self._network = DetectionNetwork(
            self._architecture, self._layout, self._selector_calibrations, self.config.scheme, sample_frames
        )
        if weights:
            # A selector is specific to one set of cameras and to the detector that it was trained against.
            detector_weights = {name: tensor for name, tensor in weights.items() if name.startswith("detector.")}
            self._network.load_state_dict(self._network.selector.state_dict(prefix="selector.") | detector_weights)
        return self._network

    def create_training_spec(self) -> TrainingSpec:
        """Return the spec that trains the detector on all recordings."""
        segments = self._detector_split.training
        return create_detector_training_spec(self._network.detector, self._layout, segments, self.config)

    def train_selector(self, accelerator: Accelerator) -> None:
        """Train the selector alone and then, unless `is_selector_only`, jointly with the detector's head."""
        segments = self._selector_split.training
        trainer = DetectionSelectorTrainer(self._network, segments, self._rig.views, self.config, accelerator)
        trainer.train_selector()
        if not self.is_selector_only:
            trainer.train_jointly()

    def finalize(self, output_directory: Path, accelerator: Accelerator) -> DetectionManifest:
        """Select the fixed camera subsets and the threshold, write the sample frames, and return the manifest."""
        logger.info("Selecting the fixed camera subsets and the threshold on the validation set.")
        detector = self._network.detector
        blocks = self._selector_split.validation
        with accelerator.autocast():
            clips = encode_validation_clips(detector, self._layout, blocks, self.config)
            fixed_subsets = find_best_fixed_subsets(detector, clips)
        write_sample_frames(output_directory, self._selector_split, self._layout.input_size)
        is_simulated = all(sequence.recording.settings.simulated for sequence in self._sequences)
        common_fields = self._get_common_manifest_fields(
            self._architecture, fixed_subsets, simulated=is_simulated, model_labelled=self._has_pseudo_labels
        )
        manifest = DetectionManifest(
            **common_fields,
            simulator_only=self._is_simulator_only,
            cameras=self._selector_calibrations,
            layout=self._layout,
            scheme=self.config.scheme,
            threshold=0,
        )
        self._manifest = tune_threshold(TorchEngine(self._network), manifest, blocks, self._rig)
        return self._manifest

    def summarize_validation(self) -> list[str]:
        """Return the threshold, the accuracy of each validation run, and any pseudo-label warnings."""
        camera_count = len(self._selector_calibrations)
        lines = [f"threshold: {self._manifest.threshold}"]
        for accuracy in self._manifest.validation:
            policy = "all" if accuracy.max_views == camera_count else accuracy.policy
            if self._has_pseudo_labels:
                metrics = f"agreement {accuracy.moda:.1f}"
            else:
                metrics = f"MODA {accuracy.moda:.1f}, MODP {accuracy.modp:.1f}"
            lines.append(f"{accuracy.max_views} of {camera_count} views, {policy}: {metrics}")
        if self._has_pseudo_labels:
            lines.append(AGREEMENT_NOTE)
        return lines + self._label_warnings

    def _iter_digest_parts(self) -> Iterator[str | bytes]:
        architecture_text = format_digest_record("Architecture", self._architecture)
        config_text = format_digest_record("Recipe", self.config)
        layout_text = format_digest_record("Layout", self._layout)
        yield f"({architecture_text}, {config_text}, {layout_text})"
        for sequence in self._sequences:
            yield format_digest_value((sequence.fps, sequence.recording.calibrations))
            yield sequence.frame_indices.tobytes()
            for positions in sequence.positions.values():
                yield positions.tobytes()

    def _select_selector_data(self) -> tuple[dict[str, Calibration], TrainValidationSplit]:
        """Return the camera poses that the selector is trained for, and the split of the recordings that have them.

        These are the rig's poses or, if no recording has them, those of the last recording.
        """
        calibrations = self._rig.calibrations
        sequences = self._filter_sequences_by_pose(calibrations)
        if not sequences:
            if self.is_selector_only:
                raise FewviewError(
                    "A camera has moved since each --data recording was made. "
                    "--selector-only requires a recording with the rig's current calibration."
                )
            calibrations = self._sequences[-1].recording.calibrations
            sequences = self._filter_sequences_by_pose(calibrations)
        return calibrations, split_sequences(sequences)

    def _filter_sequences_by_pose(self, calibrations: dict[str, Calibration]) -> list[LabeledSequence]:
        """Return the sequences in which no camera has moved relative to `calibrations`."""
        return [
            sequence
            for sequence in self._sequences
            if not any(
                has_camera_moved(sequence.recording.calibrations[camera_id], calibration, self._layout.grid)
                for camera_id, calibration in calibrations.items()
            )
        ]
