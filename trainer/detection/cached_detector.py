"""A detector that caches encoded views, so that many loops can run on one frame while each image is encoded once."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import cv2
import numpy as np

from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor
from edge.imaging.scaling import resize_image
from edge.inference.detector import Detector, create_zero_tensors
from edge.inference.engine import Engine
from edge.inference.manifest import DetectionManifest
from edge.video.frame_set import FrameSet
from trainer.core.config import parse_manifest_section
from trainer.models.detection_architecture import DetectionArchitecture
from trainer.models.view_pooling import add_view_to_pool


class CachedDetector(Detector):
    """Pools cached views on the host, in numpy.

    Clones have their own recurrent state, and share the cache and all other buffers. One clone must therefore finish
    its tick before another begins.
    """

    def __init__(
        self, engine: Engine, manifest: DetectionManifest, calibrations: Mapping[str, Calibration], floor: Floor
    ) -> None:
        super().__init__(engine, manifest, calibrations, floor)
        architecture = parse_manifest_section(DetectionArchitecture, manifest.architecture, "architecture")
        self._view_channels = architecture.view_channels
        self._empty_pool = create_zero_tensors(manifest.layout, len(manifest.cameras))["pool"]
        self._cached_views: dict[tuple[int, float], np.ndarray] = {}  # by (camera_index, pixel_fraction)
        self._pixel_fraction = 1.0
        self._used_camera_indices: list[int] = []

    def clone(self, pixel_fraction: float = 1.0) -> "CachedDetector":
        """Return a clone whose images are downscaled to `pixel_fraction` of their pixels, and upscaled again."""
        clone = super().clone()
        clone._pixel_fraction = pixel_fraction
        return clone

    def cache_frame_set(self, frame_set: FrameSet) -> FrameSet:
        """Clear the view cache for a new frame, and return a copy of `frame_set` that reads each image only once."""
        self._cached_views.clear()
        return replace(frame_set, get_image=functools.cache(frame_set.get_image))

    def cache_view(self, camera_index: int, image: np.ndarray) -> None:
        """Encode `image` into the cache, unless the view of `camera_index` is already there."""
        cache_key = (camera_index, self._pixel_fraction)
        if cache_key in self._cached_views:
            return
        if self._pixel_fraction < 1:
            width, height = (max(round(side * self._pixel_fraction**0.5), 1) for side in self.input_size)
            image = cv2.resize(resize_image(image, (width, height)), self.input_size)
        # The maximum over a single view is the view itself.
        self._cached_views[cache_key] = self.encode_view(camera_index, image)[:, : self._view_channels]

    def preview_subset(self, camera_indices: Sequence[int]) -> np.ndarray:
        """Return the floor maps for the cached views of `camera_indices`, without advancing the recurrent state."""
        self._load_pool(camera_indices)
        return self.preview_maps()

    def begin_tick(self, elapsed_s: float) -> None:
        """Begin a tick without views, `elapsed_s` after the previous one."""
        super().begin_tick(elapsed_s)
        self._used_camera_indices = []

    def add_view(self, camera_index: int, image: np.ndarray) -> None:
        """Add the view of `camera_index` to the current tick, from the cache if possible."""
        self.cache_view(camera_index, image)
        self._used_camera_indices.append(camera_index)

    def compute_action_values(self, context: np.ndarray, use_state: bool = True) -> np.ndarray:
        """Return the selector's (cameras,) action values, given the views of the current tick."""
        self._load_pool(self._used_camera_indices)
        return super().compute_action_values(context, use_state)

    def finish_tick(self) -> np.ndarray:
        """Return the floor maps for the views of the current tick, and advance the recurrent state."""
        self._load_pool(self._used_camera_indices)
        return super().finish_tick()

    def _load_pool(self, camera_indices: Sequence[int]) -> None:
        """Replace the engine's pool with that of the cached views of `camera_indices`."""
        pool = self._empty_pool
        for camera_index in camera_indices:
            pool = add_view_to_pool(pool, self._cached_views[camera_index, self._pixel_fraction], np)
        self.set_pool(pool if camera_indices else None)
