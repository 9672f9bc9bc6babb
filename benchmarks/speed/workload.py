"""The input of the speed benchmarks: the plaza's test split as seven 1080p videos, its ground truth, and a model."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np

from benchmarks.scenes import PLAZA_RIG, iter_plaza_crowd, simulate_plaza
from benchmarks.training import train_detection_model
from edge.config.loading import load_detection_rig
from edge.config.rig import DetectionRig
from edge.datasets.labels import FrameLabels
from edge.imaging.image_io import Size, read_image
from edge.imaging.scaling import FrameScaler
from edge.inference.manifest import DetectionManifest
from edge.inference.model_directory import ModelDirectory
from edge.simulation.person_model import CrowdAnimator
from edge.simulation.renderer import SceneRenderer
from edge.video.frame_set import FrameSet

FPS = 25
VIDEO_SIZE = (1920, 1080)
X264_OPTIONS = {"preset": "veryfast", "tune": "zerolatency", "crf": "23", "forced-idr": "1", "sc_threshold": "0"}


@dataclass
class Workload:
    """Generates the videos and the model on first use, and caches them in `work_directory`.

    Attributes:
        data_directory: Contains the public datasets. Without it, the crowd and the background are simulated.
        model_directory: An exported model to use instead of training one.
    """

    work_directory: Path
    data_directory: Path | None
    model_directory: Path | None

    @property
    def wildtrack_directory(self) -> Path | None:
        return self.data_directory / "wildtrack" if self.data_directory else None

    @property
    def scene_name(self) -> str:
        return "plaza" if self.wildtrack_directory else "pavement"

    @functools.cached_property
    def rig(self) -> DetectionRig:
        return load_detection_rig(PLAZA_RIG)

    @functools.cached_property
    def model(self) -> ModelDirectory[DetectionManifest]:
        if self.model_directory:
            return ModelDirectory.open(self.model_directory).require_task(DetectionManifest)
        scene = simulate_plaza(self.work_directory / self.scene_name, self.wildtrack_directory)
        return train_detection_model(scene, self.work_directory / f"{self.scene_name}-0", seed=0)

    @functools.cached_property
    def frame_labels(self) -> list[FrameLabels]:
        """The people in each video frame."""
        return list(iter_plaza_crowd(self.wildtrack_directory, "test", FPS))

    @functools.cached_property
    def video_paths(self) -> dict[str, Path]:
        """The videos by camera id. Their one-second keyframes are staggered, as those of unsynchronized cameras are."""
        directory = self.work_directory / self.scene_name / "videos"
        paths = {camera_id: directory / f"{camera_id}.mkv" for camera_id in self.rig.camera_ids}
        for camera_index, (camera_id, path) in enumerate(paths.items()):
            if not path.exists():
                directory.mkdir(parents=True, exist_ok=True)
                staging_path = path.with_stem("unfinished")
                self._encode_video(camera_id, staging_path, keyframe_offset=camera_index * FPS // len(paths))
                staging_path.rename(path)
        return paths

    def get_true_positions(self, timestamp_s: float) -> np.ndarray:
        """Return the positions of the people in the floor area, in the frame nearest to `timestamp_s`."""
        positions = self.frame_labels[round(timestamp_s * FPS)].positions
        return positions[self.rig.floor.contains(positions)]

    def iter_frame_sets(self) -> Iterator[FrameSet]:
        """Yield frame sets at the rig's tick rate. Frames are decoded in advance, and scaled only on request."""
        camera_ids = list(self.video_paths)
        scalers = {camera_id: FrameScaler() for camera_id in camera_ids}

        def get_image(frames: Mapping[str, av.VideoFrame], camera_id: str, size: Size) -> np.ndarray:
            return scalers[camera_id](frames[camera_id], size)

        with ExitStack() as stack:
            containers = [stack.enter_context(av.open(str(path), "r")) for path in self.video_paths.values()]
            indexed_frames = enumerate(zip(*(container.decode(video=0) for container in containers), strict=True))
            for _, tick_frames in itertools.groupby(indexed_frames, lambda item: item[0] * self.rig.rate_hz // FPS):
                frame_index, frames = next(tick_frames)
                frames_by_camera = dict(zip(camera_ids, frames, strict=True))
                yield FrameSet(frame_index / FPS, camera_ids, functools.partial(get_image, frames_by_camera))

    def _encode_video(self, camera_id: str, path: Path, keyframe_offset: int) -> None:
        background = None
        if self.wildtrack_directory:
            background = read_image(next(self.wildtrack_directory.glob(f"backgrounds/{camera_id}.*")))
        renderer = SceneRenderer(self.rig.calibrations[camera_id], VIDEO_SIZE, self.rig.floor, background)
        animator = CrowdAnimator(FPS)
        with av.open(str(path), "w") as container:
            stream: Any = container.add_stream("libx264", rate=FPS, options=X264_OPTIONS)
            encoder = stream.codec_context
            encoder.width, encoder.height = VIDEO_SIZE
            encoder.gop_size = FPS
            encoder.thread_count = 1  # more threads would split each frame into slices
            for frame_index, labels in enumerate(self.frame_labels):
                frame = av.VideoFrame.from_ndarray(renderer.render(animator.advance(labels)), "rgb24")
                if frame_index == keyframe_offset:
                    frame.pict_type = av.video.frame.PictureType.I
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
