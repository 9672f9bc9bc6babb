"""Renders a directory of meshes as an object dataset, in parallel."""

import functools
import logging
import math
import os
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from edge.config.rig import ClassificationRig
from edge.datasets.object_dataset import (
    TEST_INTERVAL,
    UNKNOWN_CLASS,
    ObjectDatasetSettings,
    format_view_filename,
    get_default_split,
)
from edge.errors import FewviewError
from edge.imaging.image_io import write_image
from edge.utils.files import require_empty_directory
from trainer.rendering.mesh_io import InvalidMeshError, Mesh, read_mesh
from trainer.rendering.mesh_sources import MeshSource, assign_file_splits, find_mesh_sources
from trainer.rendering.options import Pose, RenderOptions
from trainer.rendering.randomization import MAX_OFFSET_FRACTION, Appearance, PoseSampler
from trainer.rendering.renderer import MeshRenderer
from trainer.rendering.viewpoints import Viewpoint, create_viewpoints, is_calibrated
from trainer.rendering.worker_pool import open_worker_pool

logger = logging.getLogger(__name__)

# A parts catalog has no predefined splits, and a class with fewer than `MIN_FILES_PER_CLASS` files. By default, each
# of its classes is expanded to `CATALOG_OBJECTS_PER_CLASS` randomized objects.
MIN_FILES_PER_CLASS = 3
CATALOG_OBJECTS_PER_CLASS = 200
VARIANTS_PER_TASK = 50
# The plausible radius of the largest object at its true scale, relative to the visible radius.
MIN_RELATIVE_RADIUS = 0.02
MAX_RELATIVE_RADIUS = 3


@dataclass(frozen=True)
class RenderConfig:
    """The resolved settings that are sent to every worker."""

    output_directory: Path
    options: RenderOptions
    viewpoints: list[Viewpoint]
    has_ground_plane: bool  # Objects rest on z = 0 instead of being centered at the origin.
    is_randomized: bool
    common_scale: float | None = None  # None scales each mesh to fill the view.

    @property
    def visible_radius(self) -> float:
        """The radius of the largest sphere about the origin that is inside every frustum."""
        return min(viewpoint.visible_radius for viewpoint in self.viewpoints)

    @property
    def fill_fraction(self) -> float:
        """The fraction of `visible_radius` that an object may occupy, which leaves room for its random offset."""
        return 1 - MAX_OFFSET_FRACTION if self.is_randomized else 1


class RenderTask(NamedTuple):
    """A range of variants of one mesh."""

    source: MeshSource
    variant_indices: range


def render_dataset(
    rig: ClassificationRig, mesh_directory: Path, output_directory: Path, options: RenderOptions
) -> tuple[int, int]:
    """Render every mesh in `mesh_directory` from every camera of `rig`. Invalid files are logged and skipped.

    Returns:
        The number of objects written, excluding empty scenes, and the number of files skipped.
    """
    require_empty_directory(output_directory)
    sources = find_mesh_sources(mesh_directory)
    file_counts = Counter(source.label for source in sources)
    is_catalog = min(file_counts.values()) < MIN_FILES_PER_CLASS and not any(source.split for source in sources)
    is_randomized = options.variant_count > 1 if options.variant_count else is_catalog
    options = replace(options, pose=options.pose or (Pose.RESTING if is_randomized else Pose.UPRIGHT))
    if is_catalog and not options.units:
        logger.warning("Each mesh is scaled to fill the view. If the parts differ in size, pass --units.")
    viewpoints = create_viewpoints(rig, options.image_size)
    config = RenderConfig(output_directory, options, viewpoints, is_calibrated(rig), is_randomized)

    labels_split_by_file = {
        label for label, file_count in file_counts.items() if file_count >= TEST_INTERVAL or not is_randomized
    }
    sources = assign_file_splits(sources, labels_split_by_file)
    if is_randomized and all(source.label.lower() != UNKNOWN_CLASS for source in sources):
        sources.append(MeshSource(None, UNKNOWN_CLASS, "empty"))
    objects_per_class = CATALOG_OBJECTS_PER_CLASS if is_catalog else 1
    variant_counts = {
        source: options.variant_count or math.ceil(objects_per_class / max(file_counts[source.label], 1))
        for source in sources
    }

    with open_worker_pool() as pool:
        pool.submit(_check_opengl).result()  # Fails before anything is written.
        if options.units:
            radii = pool.map(functools.partial(_measure_radius, options), sources)
            common_scale = _compute_common_scale(config, dict(zip(sources, radii, strict=True)))
            config = replace(config, common_scale=common_scale)
        ObjectDatasetSettings(simulated=True, cropped=True, cameras=rig.camera_ids).write(output_directory)
        object_count, skipped_file_count = _run_tasks(pool, config, variant_counts)
    if not object_count:
        raise FewviewError(f"None of the files in {mesh_directory} could be rendered.")
    return object_count, skipped_file_count


def _run_tasks(pool: Executor, config: RenderConfig, variant_counts: Mapping[MeshSource, int]) -> tuple[int, int]:
    """Render all variants with a progress bar, and return the numbers of objects written and of files skipped."""
    tasks = [
        RenderTask(source, range(start, min(start + VARIANTS_PER_TASK, variant_count)))
        for source, variant_count in variant_counts.items()
        for start in range(0, variant_count, VARIANTS_PER_TASK)
    ]
    object_count = 0
    skipped_sources = set()
    with tqdm(desc="objects", total=sum(variant_counts.values()), disable=None) as progress:
        error_messages = pool.map(functools.partial(_render_variants, config), tasks)
        for task, error_message in zip(tasks, error_messages, strict=True):
            if error_message and task.source not in skipped_sources:
                progress.clear()
                logger.warning("%s is skipped: %s.", task.source.path, error_message)
                skipped_sources.add(task.source)
            if not error_message and task.source.path:
                object_count += len(task.variant_indices)
            progress.update(len(task.variant_indices))
    return object_count, len(skipped_sources)


def _compute_common_scale(config: RenderConfig, radius_by_source: dict[MeshSource, float]) -> float:
    """Return 1 (true scale) for a calibrated rig, and otherwise the scale at which the largest mesh fills the view."""
    largest_source = max(radius_by_source, key=radius_by_source.__getitem__)
    max_radius = radius_by_source[largest_source]
    if not config.has_ground_plane or not max_radius:
        return config.fill_fraction / (max_radius or 1)
    if not MIN_RELATIVE_RADIUS < max_radius / config.visible_radius < MAX_RELATIVE_RADIUS:
        raise FewviewError(
            f"The largest mesh, {largest_source.path}, has a diameter of {2 * max_radius:.3g} m, but the volume "
            f"visible to all cameras has a diameter of {2 * config.visible_radius:.3g} m. Check --units and the crops."
        )
    return 1


# The functions below run in the worker processes.


@functools.cache
def _get_renderer() -> MeshRenderer:
    cv2.setNumThreads(1)
    return MeshRenderer()


def _check_opengl() -> None:
    _get_renderer()


def _measure_radius(options: RenderOptions, source: MeshSource) -> float:
    """Return the bounding radius in meters, or 0 for an empty scene or an invalid file."""
    try:
        return read_mesh(source.path, options.up_axis, options.units).radius if source.path else 0
    except InvalidMeshError:
        return 0


def _render_variants(config: RenderConfig, task: RenderTask) -> str | None:
    """Write the images of `task`. Return an error message if the mesh is invalid."""
    source = task.source
    options = config.options
    try:
        if source.path:
            mesh = read_mesh(source.path, options.up_axis, options.units)
            pose_sampler = PoseSampler(mesh, options.pose or Pose.UPRIGHT)
        else:
            mesh = Mesh(primitives=[], points=np.zeros((1, 3)), radius=1)
            pose_sampler = PoseSampler(mesh, Pose.UPRIGHT)
    except InvalidMeshError as error:
        return str(error)
    source_seed = zlib.crc32(os.fsencode(source.label + source.name))
    with _get_renderer().bind_mesh(mesh):
        for variant_index in task.variant_indices:
            rng = np.random.default_rng([options.seed, source_seed, variant_index])
            object_name = f"{source.name}-{variant_index:04}" if config.is_randomized else source.name
            split = source.split or get_default_split(variant_index)
            split_directory = config.output_directory / source.label / split.value
            rotation = pose_sampler.sample_rotation(rng)
            for camera_index, image in enumerate(_render_views(config, mesh, rotation, rng)):
                write_image(split_directory / format_view_filename(object_name, camera_index), image, is_private=False)
    return None


def _render_views(
    config: RenderConfig, mesh: Mesh, rotation: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield one RGB image of the bound `mesh` per viewpoint."""
    # A mesh that rests on the ground extends up to twice its radius above the origin.
    extent_in_radii = 2 if config.has_ground_plane else 1
    scale = config.common_scale or config.visible_radius * config.fill_fraction / mesh.radius / extent_in_radii
    world_from_mesh = np.eye(4)
    world_from_mesh[:3, :3] = scale * rotation
    ground_z = float((mesh.points @ world_from_mesh[2, :3]).min())
    if config.has_ground_plane:
        world_from_mesh[2, 3] = -ground_z
        ground_z = 0
    appearance = Appearance()
    if config.is_randomized:
        appearance = Appearance.sample(rng)
        world_from_mesh[:2, 3] = rng.uniform(-1, 1, 2) * MAX_OFFSET_FRACTION * config.visible_radius / 2**0.5
    for viewpoint in config.viewpoints:
        foreground = _get_renderer().render(viewpoint, world_from_mesh, ground_z, appearance)
        image = cv2.cvtColor(foreground, cv2.COLOR_RGBA2RGB)
        if appearance.background_color is not None:
            background = appearance.generate_background(viewpoint.size, rng).clip(0, 1)
            transparency = 255 - foreground[..., 3:]
            image = cv2.add(image, (background * transparency).astype(np.uint8))
        yield image
