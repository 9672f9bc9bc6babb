"""The selection loop for object classification. Ticks are independent, and may stop before `max_views`."""

import functools
from dataclasses import dataclass

import numpy as np

from edge.config.rig import ClassificationRig
from edge.datasets.object_dataset import UNKNOWN_CLASS
from edge.enums import PolicyName
from edge.errors import FewviewError
from edge.inference.classifier import Classifier
from edge.inference.gallery import Gallery, GalleryMatch
from edge.selection.loop import SelectionConfig, SelectionLoop, find_masked_argmax
from edge.selection.policies import Policy, SelectionState, create_per_frame_policy
from edge.video.frame_set import FrameSet

EARLY_STOP_SCORE = 0.98  # the calibrated score above which another view is not worth its latency
TOP_CLASS_COUNT = 5
DECODING_PENALTY = 0.005  # the gain in the true class's probability that is worth decoding one more second of video


@dataclass(frozen=True)
class ClassificationResult:
    """The output of one classification tick."""

    camera_ids: list[str]  # in order of selection
    label: str  # `unknown` if the top score is below the rig's threshold
    top_classes: list[tuple[str, float]]  # class names and scores, in descending order of score
    matches: list[GalleryMatch] | None = None  # None without a gallery


class ClassificationLoop(SelectionLoop[ClassificationResult]):
    """Selects views and classifies the object in the inspection area on each tick.

    Early stopping needs `rig.stop_early` and a learned policy. It is off if `config.max_views` includes all cameras,
    and with a `gallery`, whose embeddings are computed from `max_views` views.
    """

    def __init__(
        self, classifier: Classifier, rig: ClassificationRig, config: SelectionConfig, gallery: Gallery | None = None
    ) -> None:
        super().__init__(classifier, config)
        if config.policy is PolicyName.COVERAGE:
            raise FewviewError("--policy coverage requires a detection rig, but this rig's task is classification.")
        self.classifier = classifier
        self._threshold = rig.threshold
        self._gallery = gallery
        baseline_policy = self._create_baseline_policy(classifier.manifest.fixed_sets)
        is_learned = baseline_policy is None
        self._policy = baseline_policy or self._create_learned_policy()
        self._penalty_per_s = DECODING_PENALTY * config.decoding_price if is_learned else 0.0
        self._can_stop_early = rig.stop_early and is_learned and config.max_views < len(rig.cameras) and not gallery
        # Stored objects have no timestamps, so the policies get idle times in views instead of seconds.
        self._views_since_use = np.full(len(classifier.camera_ids), np.inf)

    def run_tick(self, frame_set: FrameSet, first_camera_id: str | None = None) -> ClassificationResult | None:
        """Select views from `frame_set`, and classify them. `first_camera_id` overrides the policy's first choice."""
        classifier = self.classifier
        classifier.set_views()
        available_mask = np.isin(classifier.camera_ids, frame_set.camera_ids)
        choose_camera = functools.partial(self._choose_camera, frame_set, first_camera_id)
        selection = self._select_views(frame_set, available_mask, self._views_since_use, choose_camera)
        camera_indices = selection.camera_indices
        if not camera_indices:
            return None
        self._views_since_use += len(camera_indices)
        self._views_since_use[camera_indices] = np.arange(len(camera_indices))[::-1]

        scores = classifier.compute_scores()
        top_indices = np.argsort(-scores)[:TOP_CLASS_COUNT]
        top_classes = [(classifier.manifest.classes[index], float(scores[index])) for index in top_indices]
        top_label, top_score = top_classes[0]
        return ClassificationResult(
            camera_ids=[classifier.camera_ids[camera_index] for camera_index in camera_indices],
            label=top_label if top_score >= self._threshold else UNKNOWN_CLASS,
            top_classes=top_classes,
            matches=self._gallery.find_nearest(classifier.compute_embedding()) if self._gallery else None,
        )

    def _choose_camera(
        self, frame_set: FrameSet, first_camera_id: str | None, available_mask: np.ndarray, state: SelectionState
    ) -> tuple[int, bool]:
        candidate_mask = available_mask & ~state.used_mask
        if first_camera_id is not None:
            first_index = self.classifier.camera_ids.index(first_camera_id)
            if candidate_mask[first_index]:
                return first_index, False
        scores = self._policy(state) - self._penalty_per_s * self._get_backlogs_s(frame_set, candidate_mask)
        return find_masked_argmax(scores, candidate_mask), False

    def _should_stop_early(self) -> bool:
        if not self._can_stop_early:
            return False
        # A high score for `unknown` (the last class) does not count, since the only camera used may be covered.
        known_class_scores = self.classifier.compute_scores()[:-1]
        return known_class_scores.max() >= max(EARLY_STOP_SCORE, self._threshold)

    def _create_learned_policy(self) -> Policy:
        compute_action_values = self.classifier.compute_action_values
        if self.config.policy is PolicyName.PER_FRAME:
            return create_per_frame_policy(
                selector=lambda context, use_state: compute_action_values(context),
                get_loss_scale=lambda: 1,
                seed=self.config.seed,
            )
        return lambda state: compute_action_values(state.build_context(use_state=False))
