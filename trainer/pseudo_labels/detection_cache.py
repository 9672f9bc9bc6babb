"""2D detection over a recording. Each frame's boxes are committed to SQLite, so that an interrupted run resumes."""

import functools
import hashlib
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from tqdm import tqdm

from edge.datasets.recording import Recording
from edge.errors import FewviewError
from edge.utils.files import list_visible_entries
from trainer.pseudo_labels.tiling import Tile, detect_in_tiles

# For each camera id and sampled frame, (people, 5): left, top, right and bottom in calibrated pixels, and the score.
BoxesByCamera = dict[str, list[np.ndarray]]

# The table name, the column names and the dtype are a stored format.
CREATE_TABLE_SQL = "CREATE TABLE IF NOT EXISTS found (search BLOB PRIMARY KEY, boxes BLOB)"
SELECT_BOXES_SQL = "SELECT boxes FROM found WHERE search = ?"
INSERT_BOXES_SQL = "INSERT INTO found VALUES (?, ?)"
STORED_DTYPE = "<f8"


def detect_people(
    recording: Recording,
    frame_indices: Sequence[int],
    tiles_by_camera: Mapping[str, Sequence[Tile]],
    detector_name: str,
    cache_path: Path,
) -> BoxesByCamera:
    """Return every camera's person boxes at `frame_indices`. The detector is loaded at the first cache miss."""

    @functools.cache
    def load_detector() -> Callable[[np.ndarray], np.ndarray]:
        from trainer.pseudo_labels.person_detector import PersonDetector

        return PersonDetector(detector_name).detect

    def detect_tile(tile_image: np.ndarray) -> np.ndarray:
        return load_detector()(tile_image)

    key_prefixes = {camera_id: format_key_prefix(detector_name, tiles) for camera_id, tiles in tiles_by_camera.items()}
    native_sizes = {camera_id: recording.readers[camera_id].get_native_size() for camera_id in tiles_by_camera}
    boxes_by_camera: BoxesByCamera = {camera_id: [] for camera_id in tiles_by_camera}
    try:
        with closing(sqlite3.connect(cache_path, isolation_level=None)) as connection:
            connection.execute(CREATE_TABLE_SQL)
            for frame_index in tqdm(frame_indices, "detecting people", mininterval=1):
                for camera_id, tiles in tiles_by_camera.items():
                    image = recording.readers[camera_id].read_frame(frame_index, native_sizes[camera_id])
                    key = hashlib.sha256(key_prefixes[camera_id].encode() + image.tobytes()).digest()
                    boxes = _read_boxes(connection, key)
                    if boxes is None:
                        boxes = detect_in_tiles(image, tiles, detect_tile).astype(STORED_DTYPE)
                        connection.execute(INSERT_BOXES_SQL, [key, boxes.tobytes()])
                    size = recording.calibrations[camera_id].size
                    boxes_by_camera[camera_id].append(boxes * (*size, *size, 1))
    except sqlite3.Error as error:
        raise FewviewError(f"{cache_path}: {error}. If the file is corrupt, delete it; it is only a cache.") from None
    return boxes_by_camera


def format_key_prefix(detector_name: str, tiles: Sequence[Tile]) -> str:
    """Return the text that is hashed with a frame's pixels to form its cache key. It is a stored format.

    A detector in a directory is identified by the names and modification times of its files too.
    """
    paths = list_visible_entries(Path(detector_name)) if Path(detector_name).is_dir() else []
    files_text = ", ".join(f"({path.name!r}, {path.stat().st_mtime_ns})" for path in paths)
    tiles_text = ", ".join(tile.to_digest_text() for tile in tiles)
    return f"(({detector_name!r}, [{files_text}]), [{tiles_text}])"


def _read_boxes(connection: sqlite3.Connection, key: bytes) -> np.ndarray | None:
    row = connection.execute(SELECT_BOXES_SQL, [key]).fetchone()
    return None if row is None else np.frombuffer(row[0], STORED_DTYPE).reshape(-1, 5)
