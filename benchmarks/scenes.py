"""The simulated plaza and shop. Their parameters are frozen: a change makes earlier results incomparable."""

import itertools
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from edge.config.loading import load_detection_rig
from edge.config.regions import CountingLine
from edge.config.rig import DetectionRig
from edge.datasets.labels import FrameLabels
from edge.datasets.recording import read_recording_labels, read_recording_settings
from edge.geometry.camera_model import Calibration
from edge.geometry.floor import lift_to_heights
from edge.simulation.crowd import get_default_person_count, interpolate_trajectories, simulate_crowd
from edge.simulation.recorder import write_simulated_recording


class ShopSplit(NamedTuple):
    """The crowd seed and the length of one recording of the shop."""

    seed: int
    duration_s: int


FPS = 5

PLAZA_RIG = "wildtrack.yaml"
PLAZA_IMAGE_WIDTH = 640
PLAZA_SPLITS_S = {"train": (0, 135), "test": (140, 200)}  # intervals of Wildtrack's 200 s of trajectories

SHOP_RIG = "shop.yaml"
SHOP_IMAGE_WIDTH = 384
SHOP_PERSON_COUNT = 72  # in and around the shop
SHOP_SPLITS = {
    "train": ShopSplit(seed=0, duration_s=240),
    "test": ShopSplit(seed=1, duration_s=60),
    "door": ShopSplit(seed=2, duration_s=400),
}
DOOR_LINE = CountingLine(name="door", start=(2.5, 0.7), end=(5.5, 0.7))
DOOR_CAMERA_ID = "C1"
DOOR_HEIGHT_M = 1.9
DOOR_VERTEX_SPACING_M = 0.2


@dataclass(frozen=True)
class Scene:
    """A rig, and the directory that contains its `train` and `test` recordings."""

    rig_name: str
    directory: Path


def iter_plaza_crowd(wildtrack_directory: Path | None, split: str, fps: float) -> Iterator[FrameLabels]:
    """Return the plaza's people in each frame of `split`: Wildtrack's trajectories, or else a simulated crowd."""
    start_index, end_index = (round(timestamp_s * fps) for timestamp_s in PLAZA_SPLITS_S[split])
    if wildtrack_directory is None:
        floor = load_detection_rig(PLAZA_RIG).floor
        crowd = simulate_crowd(floor, get_default_person_count(floor), fps, seed=start_index)
        return itertools.islice(crowd, end_index - start_index)
    labels = read_recording_labels(wildtrack_directory)
    labels_fps = read_recording_settings(wildtrack_directory).fps
    return itertools.islice(interpolate_trajectories(labels, labels_fps, fps), start_index, end_index)


def simulate_plaza(directory: Path, wildtrack_directory: Path | None) -> Scene:
    """Render people on Wildtrack's trajectories and backgrounds through its cameras, unless the recordings exist.

    Without `wildtrack_directory`, the crowd and the background are simulated.
    """
    scene = Scene(PLAZA_RIG, directory)
    background_directory = wildtrack_directory / "backgrounds" if wildtrack_directory else None
    for split in PLAZA_SPLITS_S:
        crowd = iter_plaza_crowd(wildtrack_directory, split, FPS)
        _ensure_recording(scene, split, crowd, PLAZA_IMAGE_WIDTH, background_directory)
    return scene


def simulate_shop(directory: Path) -> Scene:
    """Render the shop's training and test recordings, unless they exist."""
    for split in ("train", "test"):
        _ensure_shop_recording(directory, split)
    return Scene(SHOP_RIG, directory)


def simulate_shop_door(directory: Path) -> tuple[DetectionRig, Path]:
    """Return the shop's rig with a counting line at the door, which only one camera uses, and a long recording."""
    _ensure_shop_recording(directory, "door")
    rig = load_detection_rig(SHOP_RIG)
    cameras = []
    for camera in rig.cameras:
        polygon = _project_door_polygon(camera.calibration)
        ignore_regions = (tuple(polygon.exterior.coords),) if polygon.area and camera.id != DOOR_CAMERA_ID else ()
        calibration = camera.calibration.model_copy(update={"ignore": ignore_regions})
        cameras.append(camera.model_copy(update={"calibration": calibration}))
    return rig.model_copy(update={"cameras": cameras, "lines": [DOOR_LINE]}), directory / "door"


def copy_writable(source_directory: Path, output_directory: Path) -> Path:
    """Copy a directory tree without its permissions, which `shutil.copytree` would keep for read-only data."""
    for path in source_directory.rglob("*"):
        if path.is_file():
            destination = output_directory / path.relative_to(source_directory)
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, destination)
    return output_directory


def _project_door_polygon(calibration: Calibration) -> shapely.Geometry:
    """Return the image region, in coordinates from 0 to 1, that shows people near `DOOR_LINE`."""
    outline = shapely.get_coordinates(DOOR_LINE.band.segmentize(DOOR_VERTEX_SPACING_M))
    points = (calibration.project_points(lift_to_heights(outline, [0, DOOR_HEIGHT_M])).reshape(-1, 2) + 1) / 2
    return shapely.MultiPoint(points[np.isfinite(points[:, 0])]).convex_hull & shapely.box(0, 0, 1, 1)


def _ensure_shop_recording(directory: Path, split: str) -> None:
    seed, duration_s = SHOP_SPLITS[split]
    crowd = simulate_crowd(load_detection_rig(SHOP_RIG).floor, SHOP_PERSON_COUNT, FPS, seed)
    _ensure_recording(Scene(SHOP_RIG, directory), split, itertools.islice(crowd, duration_s * FPS), SHOP_IMAGE_WIDTH)


def _ensure_recording(
    scene: Scene, split: str, crowd: Iterator[FrameLabels], image_width: int, background_directory: Path | None = None
) -> None:
    if (scene.directory / split).exists():
        return
    staging_directory = scene.directory / f"{split}.unfinished"
    rig = load_detection_rig(scene.rig_name)
    write_simulated_recording(staging_directory, rig, crowd, FPS, image_width, background_directory)
    staging_directory.rename(scene.directory / split)
