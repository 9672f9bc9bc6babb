"""Writes a simulated scene as a labeled recording."""

import csv
import itertools
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from tqdm import tqdm

from edge.config.camera import DetectionCameraConfig
from edge.config.rig import DetectionRig
from edge.datasets.labels import LABEL_COLUMNS, FrameLabels, format_label_rows
from edge.datasets.recording import LABELS_FILE, RecordingSettings, read_recording_labels, read_recording_settings
from edge.errors import FewviewError
from edge.imaging.image_io import IMAGE_SUFFIXES, get_image_size, read_image, write_image
from edge.simulation.crowd import get_default_person_count, interpolate_trajectories, simulate_crowd
from edge.simulation.person_model import CrowdAnimator
from edge.simulation.renderer import SceneRenderer, compute_image_size
from edge.utils.files import require_empty_directory

DEFAULT_DURATION_S = 60


def simulate_recording(
    rig: DetectionRig,
    output_directory: Path,
    *,
    duration_s: float | None = None,
    fps: float = 5,
    width: int = 640,
    person_count: int | None = None,
    background_directory: Path | None = None,
    trajectory_directory: Path | None = None,
    seed: int = 0,
) -> None:
    """Simulate a crowd on the floor of `rig`, and write it to `output_directory` with a progress bar.

    Args:
        duration_s: Defaults to `DEFAULT_DURATION_S`, or to the full length of the trajectories.
        width: The image width in pixels.
        person_count: Defaults to a number proportional to the floor's area.
        background_directory: Contains one image per camera, named by camera id.
        trajectory_directory: A recording whose labels replace the crowd simulation.
    """
    if trajectory_directory is None:
        if person_count is None:
            person_count = get_default_person_count(rig.floor)
        crowd = simulate_crowd(rig.floor, person_count, fps, seed)
        duration_s = duration_s or DEFAULT_DURATION_S
    elif person_count is None:
        labels_fps = read_recording_settings(trajectory_directory).fps
        crowd = interpolate_trajectories(read_recording_labels(trajectory_directory), labels_fps, fps)
    else:
        raise FewviewError("--people cannot be combined with --trajectories, whose labels define the people.")
    frame_count = max(round(duration_s * fps), 1) if duration_s else None
    first_frame = next(crowd)  # Rejects invalid trajectories before anything is written.
    frames = itertools.islice(itertools.chain([first_frame], crowd), frame_count)
    with tqdm(frames, desc="frames", total=frame_count, disable=None) as progress:
        write_simulated_recording(output_directory, rig, progress, fps, width, background_directory)


def write_simulated_recording(
    output_directory: Path,
    rig: DetectionRig,
    crowd: Iterable[FrameLabels],
    fps: float,
    width: int,
    background_directory: Path | None = None,
) -> None:
    """Render every frame of `crowd` for every camera, and write the images, the labels and the settings.

    Only people inside `floor.area` are labeled. Their ids are renumbered from 1, in order of first appearance.
    """
    require_empty_directory(output_directory)
    renderers = {}
    for camera in rig.cameras:
        size = compute_image_size(camera.calibration, width)
        background = _read_background(background_directory, camera) if background_directory else None
        renderers[camera.id] = SceneRenderer(camera.calibration, size, rig.floor, background)
    animator = CrowdAnimator(fps)
    output_directory.mkdir(parents=True, exist_ok=True)
    RecordingSettings(fps=fps, simulated=True, calibration=rig.calibrations).write(output_directory)
    with (output_directory / LABELS_FILE).open("w", encoding="utf-8", newline="") as file:
        label_writer = csv.writer(file, lineterminator="\n")
        label_writer.writerow([*LABEL_COLUMNS, "id"])
        label_id_by_person_id: dict[str, str] = {}
        for frame_index, people in enumerate(crowd):
            geometry = animator.advance(people)
            for camera_id, renderer in renderers.items():
                image_path = output_directory / camera_id / f"{frame_index:06}.jpg"
                write_image(image_path, renderer.render(geometry), is_private=False)
            is_inside = rig.floor.contains(people.positions)
            label_ids = tuple(
                label_id_by_person_id.setdefault(person_id, str(len(label_id_by_person_id) + 1))
                for person_id in itertools.compress(people.ids, is_inside)
            )
            label_writer.writerows(format_label_rows(frame_index, FrameLabels(people.positions[is_inside], label_ids)))


def _read_background(background_directory: Path, camera: DetectionCameraConfig) -> np.ndarray:
    for path in sorted(background_directory.iterdir()):
        if path.stem == camera.id and path.suffix.lower() in IMAGE_SUFFIXES:
            image = read_image(path)
            if mismatch := camera.calibration.describe_aspect_mismatch(get_image_size(image)):
                raise FewviewError(f"{path}: {mismatch}.")
            return image
    raise FewviewError(
        f"{background_directory}: no background image for camera {camera.id}. Add {camera.id}.jpg or {camera.id}.png."
    )
