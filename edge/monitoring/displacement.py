"""Detect that a camera's stream no longer shows the view for which the camera was calibrated.

Normalized cross-correlation of corner patches cheaply confirms the view. Only if that fails are ORB features matched,
to test whether the image has moved by a homography, and is its texture compared with the views of all cameras.
"""

import enum
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from edge.monitoring.view_features import ViewFeatures
from edge.monitoring.view_store import ViewState, ViewStore

DISPLACED_REASON = "the camera is displaced; restore its orientation or recalibrate it"
UNKNOWN_VIEW_REASON = "the image does not show the calibrated view; restore the view or recalibrate the camera"
SWAPPED_REASON_TEMPLATE = "the stream shows the view of camera {camera_id}; correct the urls or the cabling"

CHECK_INTERVAL_S = 1.0
SAVE_INTERVAL_S = 600.0
MIN_STATIC_CORNERS = 12  # enough to confirm the orientation, even if a crowd occludes all the others

# Thresholds of `ViewFeatures.compute_similarity`. On the training splits of Terrace and PETS, it is at most 0.03 for
# images of different cameras. For two images of one camera, it falls below 0.15 only if both are crowded.
MAX_OTHER_SCENE_SIMILARITY = 0.05
MIN_SAME_SCENE_SIMILARITY = 0.1
MIN_SWAP_SIMILARITY = 0.15
MIN_BACKGROUND_SIMILARITY = 0.2  # of two known images; with less static texture, a low similarity is no evidence

# An obstruction or a recorder's placeholder image is an unknown view too, so that fault persists only after this many
# checks have found it.
MIN_UNKNOWN_VIEW_CHECKS = 10


class _Comparison(enum.Enum):
    """The relation of an image to a camera's known images."""

    MATCH = enum.auto()
    MOVED = enum.auto()
    SAME_SCENE = enum.auto()  # but the orientation is unconfirmed
    OTHER_SCENE = enum.auto()
    INCONCLUSIVE = enum.auto()


class DisplacementDetector:
    """Detects that one camera is displaced, or that its stream is that of another camera.

    Each image is compared with the reference, and with the latest images that passed, since lighting and furniture
    change. A fault remains until an image shows the known view again.

    Args:
        reference_images: RGB images of the calibrated view. Their median, which omits moving people, is the reference.
            With two or more, an unknown view is detected from the first check. By default, the reference is the stored
            one, or else the first image.
        store: Keeps the known images and the fault across restarts.
        rig_detectors: The detectors of the rig by camera id, whose views identify a swapped stream.
    """

    def __init__(
        self,
        reference_images: Sequence[np.ndarray] = (),
        store: ViewStore | None = None,
        rig_detectors: Mapping[str, "DisplacementDetector"] | None = None,
    ) -> None:
        self._store = store
        self._rig_detectors = {} if rig_detectors is None else rig_detectors
        self._has_given_reference = len(reference_images) > 0
        self._state = store.load_state() if store else ViewState()
        if reference_images:
            reference = ViewFeatures.from_image(np.median(reference_images, axis=0).astype(np.uint8))
            first_views = tuple(map(ViewFeatures.from_image, reference_images[:2]))
            self._state = replace(self._state, reference=reference, verified=self._state.verified or first_views)
        self._unknown_view_check_count = MIN_UNKNOWN_VIEW_CHECKS if self._state.fault_reason else 0
        self._last_check_s = -math.inf
        self._last_save_s = -math.inf
        self._saved_state = self._state

    @property
    def fault_reason(self) -> str | None:
        """The reason for which the camera must be masked, or None."""
        return self._state.fault_reason

    def detect_displacement(self, image: np.ndarray, timestamp_s: float) -> bool:
        """Return True if there is a `fault_reason`. The RGB `image` is analyzed at most once per `CHECK_INTERVAL_S`."""
        if not self._last_check_s <= timestamp_s < self._last_check_s + CHECK_INTERVAL_S:
            self._last_check_s = timestamp_s
            self._check_view(ViewFeatures.from_image(image))
            self._save_state(timestamp_s)
        return self.fault_reason is not None

    def _check_view(self, view: ViewFeatures) -> None:
        state = self._state
        comparison = _compare_view(view, state.verified, state.reference)
        if comparison is _Comparison.MATCH:
            self._state = ViewState(state.reference, _append_view(state.verified, view))
            self._unknown_view_check_count = 0
            return

        fault_reason = self._get_fault_reason(comparison)
        is_unrecognized = comparison in (_Comparison.OTHER_SCENE, _Comparison.INCONCLUSIVE)
        if is_unrecognized and (camera_id := self._find_source_camera_id(view)):
            fault_reason = SWAPPED_REASON_TEMPLATE.format(camera_id=camera_id)
        if fault_reason is None:
            self._check_unverified_view(view, comparison)
            return
        if state.unverified and _is_match(state.unverified[-1], view):
            state = replace(state, unverified=())  # They show the faulty view, so they must not clear the fault.
        self._state = replace(state, fault_reason=fault_reason)

    def _check_unverified_view(self, view: ViewFeatures, verified_comparison: _Comparison) -> None:
        """Handle a `view` that the verified images neither confirm nor contradict."""
        state = self._state
        comparison = _compare_view(view, state.unverified)
        if verified_comparison is _Comparison.SAME_SCENE and comparison not in (_Comparison.MATCH, _Comparison.MOVED):
            comparison = _Comparison.SAME_SCENE
        fault_reason = self._get_fault_reason(comparison)
        if fault_reason is None and self._is_fault_retained(comparison):
            fault_reason = state.fault_reason

        if fault_reason is not None:
            self._state = replace(state, fault_reason=fault_reason)
        elif self._has_confirmed_reference:
            self._state = replace(state, unverified=_append_view(state.unverified, view), fault_reason=None)
        else:
            self._state = ViewState(view, (view,))
        if comparison in (_Comparison.MATCH, _Comparison.SAME_SCENE):
            self._unknown_view_check_count = 0

    def _get_fault_reason(self, comparison: _Comparison) -> str | None:
        """Return the fault that `comparison` is evidence of, and count it if it is an unknown view."""
        if comparison is _Comparison.MOVED:
            return DISPLACED_REASON
        if comparison is _Comparison.OTHER_SCENE:
            self._unknown_view_check_count += 1
            return self.fault_reason or UNKNOWN_VIEW_REASON
        return None

    def _is_fault_retained(self, comparison: _Comparison) -> bool:
        """Return True if the current fault remains after a `comparison` that is not evidence of a fault."""
        if comparison is _Comparison.SAME_SCENE:
            return self.fault_reason == DISPLACED_REASON  # A slightly rotated camera still shows the same scene.
        return comparison is _Comparison.INCONCLUSIVE and self._persistent_fault_reason is not None

    @property
    def _persistent_fault_reason(self) -> str | None:
        if self.fault_reason == UNKNOWN_VIEW_REASON and self._unknown_view_check_count < MIN_UNKNOWN_VIEW_CHECKS:
            return None
        return self.fault_reason

    @property
    def _has_confirmed_reference(self) -> bool:
        """False while the reference is a first image that no other image has matched, and so may be replaced."""
        return self._has_given_reference or len(self._state.verified) > 1

    def _find_source_camera_id(self, view: ViewFeatures) -> str | None:
        """Return the id of the other camera whose scene `view` shows, or None."""
        candidates = [
            (camera_id, known_view)
            for camera_id, detector in self._rig_detectors.items()
            if detector is not self and detector._has_confirmed_reference
            for known_view in _list_known_views(detector._state.verified, detector._state.reference)
        ]
        if not candidates:
            return None
        camera_id, known_view = max(candidates, key=lambda candidate: candidate[1].count_static_corners(view))
        return camera_id if known_view.compute_similarity(view) >= MIN_SWAP_SIMILARITY else None

    def _save_state(self, timestamp_s: float) -> None:
        """Save when the fault changes or the reference is confirmed, and otherwise once per `SAVE_INTERVAL_S`."""
        if self._store is None or self._state.reference is None:
            return
        state = replace(self._state, fault_reason=self._persistent_fault_reason)
        has_changed = state.fault_reason != self._saved_state.fault_reason
        is_newly_confirmed = len(state.verified) > len(self._saved_state.verified)
        if has_changed or is_newly_confirmed or abs(timestamp_s - self._last_save_s) >= SAVE_INTERVAL_S:
            self._store.save_state(state)
            self._saved_state = state
            self._last_save_s = timestamp_s


def create_displacement_detectors(
    camera_ids: Iterable[str],
    reference_images: Mapping[str, Sequence[np.ndarray]] | None = None,
    stores: Mapping[str, ViewStore] | None = None,
) -> dict[str, DisplacementDetector]:
    """Create the detectors of a rig. `reference_images` and `stores` are by camera id, and may omit cameras."""
    reference_images = reference_images or {}
    stores = stores or {}
    detectors: dict[str, DisplacementDetector] = {}
    for camera_id in camera_ids:
        detectors[camera_id] = DisplacementDetector(
            reference_images.get(camera_id, ()), stores.get(camera_id), rig_detectors=detectors
        )
    return detectors


def _compare_view(
    view: ViewFeatures, history: Sequence[ViewFeatures], reference: ViewFeatures | None = None
) -> _Comparison:
    """Compare `view` with `reference`, which reveals a slow drift, and then with the latest image of `history`."""
    known_views = _list_known_views(history, reference)
    for known_view in known_views:
        if _is_match(known_view, view):
            return _Comparison.MATCH
        if known_view.has_global_motion(view):
            return _Comparison.MOVED

    similarities = [known_view.compute_similarity(view) for known_view in known_views]
    if any(similarity >= MIN_SAME_SCENE_SIMILARITY for similarity in similarities):
        return _Comparison.SAME_SCENE
    is_other_scene = (
        len(history) > 1
        and all(similarity < MAX_OTHER_SCENE_SIMILARITY for similarity in similarities)
        and history[-1].has_similar_lighting(view)
        and history[-1].compute_similarity(history[-2]) >= MIN_BACKGROUND_SIMILARITY
    )
    return _Comparison.OTHER_SCENE if is_other_scene else _Comparison.INCONCLUSIVE


def _is_match(known_view: ViewFeatures, view: ViewFeatures) -> bool:
    return known_view.count_static_corners(view) >= MIN_STATIC_CORNERS


def _list_known_views(history: Sequence[ViewFeatures], reference: ViewFeatures | None) -> list[ViewFeatures]:
    """Return `reference` and the latest image of `history`, without None and duplicates."""
    return [view for view in dict.fromkeys([reference, *history[-1:]]) if view is not None]


def _append_view(history: tuple[ViewFeatures, ...], view: ViewFeatures) -> tuple[ViewFeatures, ...]:
    """Return the last image of `history` and `view`. A repeated image is no evidence of a live view, and is skipped."""
    if history and history[-1].has_identical_pixels(view):
        return history
    return (*history[-1:], view)
