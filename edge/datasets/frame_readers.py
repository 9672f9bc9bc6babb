"""Random access to one camera's frames in a recording: a directory of images, or a video file."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from edge.errors import FewviewError
from edge.geometry.camera_model import Calibration
from edge.imaging.image_io import IMAGE_SUFFIXES, REDUCTION_FLAGS, Size, get_image_size, read_image
from edge.imaging.scaling import FrameScaler, resize_image

VIDEO_SUFFIXES = (".mp4", ".mkv", ".avi")
PACKET_INDEX_DTYPE = [("pts", np.int64), ("is_keyframe", bool), ("is_displayed", bool)]


class FrameReader(Protocol):
    """Reads one camera's frames by index."""

    frame_indices: np.ndarray  # Sorted.

    def get_native_size(self) -> Size:
        """Return the size at which the frames are stored."""

    def read_frame(self, frame_index: int, size: Size) -> np.ndarray:
        """Return the frame at `frame_index`, which must be in `frame_indices`, resized to `size`."""


def open_frame_reader(directory: Path, camera_id: str, calibration: Calibration) -> FrameReader | None:
    """Open the subdirectory or video file named `camera_id` in `directory`. Return None if there is neither."""
    if (directory / camera_id).is_dir():
        return ImageDirectoryReader(directory / camera_id, calibration)
    for path in sorted(directory.iterdir()):
        if path.stem == camera_id and path.suffix.lower() in VIDEO_SUFFIXES:
            return VideoFileReader(path, calibration)
    return None


def _validate_aspect_ratio(path: Path, calibration: Calibration, size: Size) -> None:
    if message := calibration.describe_aspect_mismatch(size):
        raise FewviewError(f"{path}: {message}.")


class ImageDirectoryReader:
    """A `FrameReader` for JPEG or PNG files that are named by frame index."""

    def __init__(self, directory: Path, calibration: Calibration) -> None:
        self._directory = directory
        self._calibration = calibration
        self._expected_size: Size | None = None  # The size of the first frame that is read.
        filenames: dict[int, str] = {}
        for path in directory.iterdir():
            if path.name.startswith(".") or path.suffix.lower() not in IMAGE_SUFFIXES:
                continue
            if not path.stem.isdecimal():
                raise FewviewError(f"{path}: the file name must be a frame index, such as 000125.jpg.")
            frame_index = int(path.stem)
            if frame_index in filenames:
                raise FewviewError(f"{path} and {filenames[frame_index]} have the same frame index. Remove one.")
            filenames[frame_index] = path.name
        self.frame_indices = np.array(sorted(filenames), np.int64)
        self._filenames = np.array([os.fsencode(filenames[frame_index]) for frame_index in self.frame_indices])

    def get_native_size(self) -> Size:
        """Return the size of the first image."""
        return get_image_size(read_image(self._directory / os.fsdecode(self._filenames[0])))

    def read_frame(self, frame_index: int, size: Size) -> np.ndarray:
        """Return the image at `frame_index`, resized to `size`. A large JPEG is decoded at a reduced resolution."""
        path = self._directory / os.fsdecode(self._filenames[self.frame_indices.searchsorted(frame_index)])
        if self._expected_size is None:
            self._expected_size = get_image_size(read_image(path))
        reduction = 1 if path.suffix.lower() == ".png" else _select_reduction(self._expected_size, size)
        if reduction > 1:
            image = read_image(path, reduction)
            if (reduction * image.shape[1], reduction * image.shape[0]) == self._expected_size:
                _validate_aspect_ratio(path, self._calibration, self._expected_size)
                return resize_image(image, size)
        image = read_image(path)
        _validate_aspect_ratio(path, self._calibration, get_image_size(image))
        return resize_image(image, size)


def _select_reduction(native_size: Size, target_size: Size) -> int:
    """Return the largest JPEG reduction factor that divides `native_size` and leaves it at least `target_size`."""
    side_pairs = list(zip(native_size, target_size, strict=True))
    valid_factors = (
        factor
        for factor in REDUCTION_FLAGS
        if all(side % factor == 0 and side >= factor * target_side for side, target_side in side_pairs)
    )
    return max(valid_factors, default=1)


class VideoFileReader:
    """A `FrameReader` for a video file.

    Frame indices start at 0 and are obtained by counting decoded frames from a keyframe, since the timestamps of AVI
    files are unreliable. The reader can be pickled, and used after a fork.
    """

    def __init__(self, path: Path, calibration: Calibration) -> None:
        self._path = path
        self._calibration = calibration
        self._native_size, packets = _index_video(path)
        self._keyframe_pts = packets["pts"][packets["is_keyframe"]]
        displayed_pts = np.sort(packets["pts"][packets["is_displayed"]])
        self._keyframe_indices = displayed_pts.searchsorted(self._keyframe_pts)
        first_decodable_index = self._keyframe_indices.min(initial=len(packets))
        self.frame_indices = np.arange(first_decodable_index, len(displayed_pts))
        self._cursor: _DecodeCursor | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_cursor": None}

    def get_native_size(self) -> Size:
        """Return the frame size that the container declares."""
        return self._native_size

    def read_frame(self, frame_index: int, size: Size) -> np.ndarray:
        """Return the frame at `frame_index`, resized to `size`. Seek only if decoding forward would not be shorter."""
        import av

        # A forked process must not share its parent's file offset.
        if self._cursor is None or self._cursor.process_id != os.getpid():
            self._cursor = _DecodeCursor(self._path)
        cursor = self._cursor
        gop_index = self._keyframe_indices.searchsorted(frame_index, side="right") - 1
        try:
            if not self._keyframe_indices[gop_index] <= cursor.frame_index <= frame_index:
                cursor.seek(int(self._keyframe_pts[gop_index]), int(self._keyframe_indices[gop_index]))
            while cursor.frame_index < frame_index:
                cursor.advance()
        except (av.FFmpegError, StopIteration):
            self._cursor = None
            raise FewviewError(f"{self._path}: cannot decode frame {frame_index}; the file is corrupt.") from None
        _validate_aspect_ratio(self._path, self._calibration, (cursor.frame.width, cursor.frame.height))
        return cursor.scaler(cursor.frame, size)


def _index_video(path: Path) -> tuple[Size, np.ndarray]:
    """Demux the video at `path`, and return its frame size and a `PACKET_INDEX_DTYPE` array of its packets."""
    import av

    try:
        with av.open(str(path.resolve())) as container:
            codec_context = container.streams.video[0].codec_context
            if codec_context is None:
                raise FewviewError(f"{path}: unsupported video codec. Convert the file to H.264.")
            size = (codec_context.width, codec_context.height)
            rows = (
                (_get_pts(packet), packet.is_keyframe, not packet.is_discard)
                for packet in container.demux(video=0)
                if packet.size
            )
            return size, np.fromiter(rows, PACKET_INDEX_DTYPE)
    except (av.FFmpegError, IndexError):
        raise FewviewError(f"{path}: contains no readable video. The file may be truncated.") from None


class _DecodeCursor:
    """An open video file and its latest decoded frame."""

    def __init__(self, path: Path) -> None:
        import av

        self.process_id = os.getpid()
        self.scaler = FrameScaler()
        self.frame_index = -1
        self._container = av.open(str(path.resolve()))

    def seek(self, keyframe_pts: int, keyframe_index: int) -> None:
        """Decode the keyframe at `keyframe_pts`, whose frame index is `keyframe_index`."""
        # Some containers reject a negative timestamp.
        self._container.seek(max(keyframe_pts, 0), stream=self._container.streams.video[0])
        self._frames = _decode_from_keyframe(self._container, keyframe_pts)
        self.frame_index = keyframe_index - 1
        self.advance()

    def advance(self) -> None:
        """Decode the next frame."""
        self.frame = next(self._frames)
        self.frame_index += 1


def _decode_from_keyframe(container: Any, keyframe_pts: int) -> Iterator[Any]:
    # Some containers seek by DTS, which lags PTS, so skip any packets before the requested keyframe.
    has_reached_keyframe = False
    for packet in container.demux(video=0):
        has_reached_keyframe = has_reached_keyframe or (packet.is_keyframe and _get_pts(packet) == keyframe_pts)
        if has_reached_keyframe:
            yield from packet.decode()


def _get_pts(packet: Any) -> int:
    """Return the presentation timestamp of `packet`, or its decoding timestamp if it has none."""
    return packet.dts if packet.pts is None else packet.pts
