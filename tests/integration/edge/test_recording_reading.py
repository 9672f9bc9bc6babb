"""Reading recordings from video files and image directories."""

import pickle
import tracemalloc

import av
import cv2
import numpy as np
import pytest

from edge.datasets.frame_readers import ImageDirectoryReader
from edge.datasets.recording import Recording, RecordingSettings
from edge.errors import FewviewError
from edge.geometry.camera_model import Calibration
from edge.imaging.image_io import read_image, write_image
from edge.imaging.scaling import resize_image
from testing.rigs import IMAGE_SIZE, create_calibration

CALIBRATIONS = {"C1": Calibration(**create_calibration((0, 0, 3), (0, 5, 0)))}
ENCODER_OPTIONS = {
    "libx264": {"g": "12", "bf": "2", "sc_threshold": "0", "b_strategy": "0"},
    "libx265": {"g": "12", "bf": "2", "x265-params": "log-level=none"},
    "mjpeg": {},
}


def create_barcode_image(number):
    """Return an image whose eight vertical stripes are the bits of `number`."""
    bits = (number >> np.arange(8)) & 1
    row = np.repeat(bits * 255, IMAGE_SIZE[0] // 8)
    return np.broadcast_to(row[:, None], (*IMAGE_SIZE[::-1], 3)).astype(np.uint8)


def read_barcode(recording, frame_index):
    image = recording.get_frame_set(frame_index).get_image("C1", IMAGE_SIZE)
    return int((image[80, 16::32, 1] > 128) @ (1 << np.arange(8)))


def write_barcode_video(path, frame_count, codec="libx264"):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=25, options=dict(ENCODER_OPTIONS[codec]))
        stream.codec_context.width, stream.codec_context.height = IMAGE_SIZE
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for frame_index in range(frame_count):
            frame = av.VideoFrame.from_ndarray(create_barcode_image(frame_index % 256), "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@pytest.fixture
def recording_directory(tmp_path):
    RecordingSettings(fps=25).write(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("filename", "codec"),
    [("C1.mp4", "libx264"), ("C1.mkv", "libx264"), ("C1.avi", "libx264"), ("C1.MP4", "libx265"), ("C1.avi", "mjpeg")],
)
def test_video_supports_random_access_and_pickling(recording_directory, filename, codec):
    write_barcode_video(recording_directory / filename, 50, codec)
    recording = Recording(recording_directory, CALIBRATIONS)
    assert recording.frame_indices.tolist() == list(range(50))
    access_order = [*range(50), *np.random.default_rng(0).integers(50, size=60).tolist(), 0, 49, 49]
    assert [read_barcode(recording, frame_index) for frame_index in access_order] == access_order
    assert read_barcode(pickle.loads(pickle.dumps(recording)), 7) == 7


def test_reading_long_video_uses_bounded_memory(recording_directory):
    write_barcode_video(recording_directory / "C1.mp4", 600)
    tracemalloc.start()
    try:
        recording = Recording(recording_directory, CALIBRATIONS)
        for frame_index in recording.frame_indices:
            recording.get_frame_set(frame_index).get_image("C1", IMAGE_SIZE)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(recording.frame_indices) == 600
    assert peak_bytes < 5 * create_barcode_image(0).nbytes


def test_images_are_sorted_numerically_and_other_files_ignored(recording_directory):
    camera_directory = recording_directory / "C1"
    for filename, number in (("10.png", 10), ("9.jpg", 9), ("0100.jpeg", 100)):
        write_image(camera_directory / filename, create_barcode_image(number))
    (camera_directory / "9.jpg").rename(camera_directory / "9.JPG")
    for filename in ("Thumbs.db", "._9.jpg"):
        (camera_directory / filename).write_text("x")
    recording = Recording(recording_directory, CALIBRATIONS)
    assert [read_barcode(recording, frame_index) for frame_index in recording.frame_indices] == [9, 10, 100]
    assert recording.get_frame_set(100).timestamp_s == 4


def test_frame_set_omits_camera_without_frame(recording_directory):
    for relative_path in ("C1/1.png", "C1/2.png", "C2/2.png"):
        write_image(recording_directory / relative_path, create_barcode_image(0))
    recording = Recording(recording_directory, CALIBRATIONS | {"C2": CALIBRATIONS["C1"]})
    assert recording.get_frame_set(1).camera_ids == ["C1"]
    assert recording.get_frame_set(2).camera_ids == ["C1", "C2"]


def test_stored_calibration_overrides_rig_calibration(recording_directory):
    stored_calibrations = {"C1": Calibration(**create_calibration((1, 1, 2), (0, 5, 0)))}
    RecordingSettings(fps=25, calibration=stored_calibrations).write(recording_directory)
    write_image(recording_directory / "C1/1.png", create_barcode_image(0))
    assert Recording(recording_directory, CALIBRATIONS).calibrations == stored_calibrations


@pytest.mark.parametrize(
    ("relative_path", "content", "expected"),
    [
        ("C1/1.jpg", b"", "cannot decode this file"),
        ("C1/frame1.jpg", b"", "the file name must be a frame index"),
        ("C1/1.png", np.zeros((100, 100, 3), np.uint8), "different aspect ratio"),
        ("C1.mp4", b"not a video", "no readable video"),
        ("C9/1.jpg", b"", "no frames of C1"),
    ],
)
def test_invalid_recording_is_rejected(recording_directory, relative_path, content, expected):
    path = recording_directory / relative_path
    path.parent.mkdir(exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        write_image(path, content)
    with pytest.raises(FewviewError, match=expected):
        Recording(recording_directory, CALIBRATIONS).get_frame_set(1).get_image("C1", IMAGE_SIZE)


@pytest.mark.parametrize("sizes", [[(1024, 640)] * 2, [(1024, 640), (256, 160)], [(1030, 644), (2048, 1280)]])
def test_reduced_jpeg_decoding_matches_full_decoding(tmp_path, sizes):
    target_size = (224, 128)
    pattern = np.random.default_rng(0).integers(256, size=(10, 16, 3), dtype=np.uint8)
    for frame_index, size in enumerate(sizes):
        write_image(tmp_path / f"{frame_index}.jpg", cv2.resize(pattern, size))
    reader = ImageDirectoryReader(tmp_path, CALIBRATIONS["C1"])
    for frame_index in range(len(sizes)):
        expected = resize_image(read_image(tmp_path / f"{frame_index}.jpg"), target_size)
        assert cv2.absdiff(reader.read_frame(frame_index, target_size), expected).mean() < 2
