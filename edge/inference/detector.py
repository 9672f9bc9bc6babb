"""Run a multi-view people detector (MVDet with a recurrent state) on an engine.

The network is split into three graphs. The pooled view features and the recurrent state stay on the device.

    encode:  frame, grid, pool       -> next_pool         project one view onto the floor and pool it
    select:  pool, state, context    -> values            estimate the value of each camera as the next view
    head:    pool, state, elapsed_s  -> maps, next_state  predict the floor maps
"""

import copy
from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor
from edge.inference.engine import Buffer, Engine, GraphSignature
from edge.inference.manifest import DetectionLayout, DetectionManifest, GraphName, get_context_size

MAX_GAP_S = 1.5  # a longer interval between ticks resets the recurrent state

GRAPH_SIGNATURES: dict[GraphName, GraphSignature] = {
    "encode": (("frame", "grid", "pool"), ("next_pool",)),
    "select": (("pool", "state", "context"), ("values",)),
    "head": (("pool", "state", "elapsed_s"), ("maps", "next_state")),
}
HOST_TENSOR_NAMES = ("frame", "context", "values", "elapsed_s", "maps")  # written or read by the host on every tick

DetectorT = TypeVar("DetectorT", bound="Detector")


def create_zero_tensors(layout: DetectionLayout, camera_count: int) -> dict[str, np.ndarray]:
    """Return zeros with the shape and dtype of every graph input and output, by tensor name."""
    grid_shape = layout.grid.shape
    shapes = {
        "grid": (len(layout.heights_m), *grid_shape, 2),
        "pool": (1, layout.pool_channels, *grid_shape),
        "next_pool": (1, layout.pool_channels, *grid_shape),
        "state": (1, layout.state_channels, *grid_shape),
        "next_state": (1, layout.state_channels, *grid_shape),
        "context": (1, get_context_size(camera_count)),
        "values": (1, camera_count),
        "elapsed_s": (1, 1),
        "maps": (1, 3, *grid_shape),
    }
    width, height = layout.input_size
    frame = np.zeros((1, height, width, 3), np.uint8)
    return {"frame": frame} | {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}


class Detector:
    """Fuses camera views into floor maps.

    On each tick, call `begin_tick`, then `compute_action_values` and `add_view` in any order, then `finish_tick`.
    `clone`, `encode_view`, `set_pool` and `preview_maps` let a subclass cache view features across detectors.

    Args:
        engine: An engine that has the model's graphs.
        manifest: The model's manifest.
        calibrations: The current calibrations by camera id; they may differ from those in `manifest`.
        floor: The current floor; it may be smaller than the trained one, or have other obstacles.

    Attributes:
        camera_changes: How the cameras differ from the trained ones. If there is any, the selector does not apply.
        camera_ids: The cameras in the order that `camera_index` arguments and action values use.
    """

    def __init__(
        self, engine: Engine, manifest: DetectionManifest, calibrations: Mapping[str, Calibration], floor: Floor
    ) -> None:
        layout = manifest.layout
        self.manifest = manifest
        self.floor = floor
        self.input_size = layout.input_size
        self.grid = layout.grid.replace_obstacles(floor)
        self.camera_changes = manifest.describe_camera_changes(calibrations)
        self.camera_ids = list(calibrations if self.camera_changes else manifest.cameras)
        self.calibrations = {camera_id: calibrations[camera_id] for camera_id in self.camera_ids}

        zero_tensors = create_zero_tensors(layout, len(manifest.cameras))
        self._engine = engine
        self._sampling_grids = [
            engine.create_buffer(self.grid.compute_sampling_grid(calibration, layout.heights_m))
            for calibration in self.calibrations.values()
        ]
        self._buffers = {name: engine.create_buffer(zero_tensors[name]) for name in HOST_TENSOR_NAMES}
        self._pool = _DoubleBuffer(engine, zero_tensors["pool"])
        self._state = _DoubleBuffer(engine, zero_tensors["state"])

    def begin_tick(self, elapsed_s: float) -> None:
        """Clear the pool. If `elapsed_s` since the last tick is negative or over `MAX_GAP_S`, clear the state too."""
        self._pool.clear()
        if not 0 <= elapsed_s <= MAX_GAP_S:
            self._state.clear()
            elapsed_s = MAX_GAP_S
        self._engine.write_buffer(self._buffers["elapsed_s"], np.full((1, 1), elapsed_s, np.float32))

    def compute_action_values(self, context: np.ndarray, use_state: bool = True) -> np.ndarray:
        """Return the selector's (cameras,) Q-values for the next view. Without `use_state`, it reads a zero state."""
        self._engine.write_buffer(self._buffers["context"], context[None])
        state = self._state.current if use_state else self._state.zeros
        self._engine.run_graph("select", self._buffers | {"pool": self._pool.current, "state": state})
        return self._engine.read_output(self._buffers, "values")

    def add_view(self, camera_index: int, image: np.ndarray) -> None:
        """Encode an RGB `image` of `input_size`, and merge its features into the pool."""
        self._run_encoder(camera_index, image)

    def finish_tick(self) -> np.ndarray:
        """Advance the recurrent state, and return the (3, rows, columns) floor maps: heat, x offset and y offset."""
        return self._run_head(*self._state.advance())

    def clone(self: DetectorT) -> DetectorT:
        """Return a shallow copy with its own, empty recurrent state.

        The copy shares the pool and all other buffers, so one detector must finish its tick before another begins.
        """
        detector = copy.copy(self)
        detector._state = _DoubleBuffer(self._engine, self._engine.read_buffer(self._state.zeros))
        return detector

    def encode_view(self, camera_index: int, image: np.ndarray) -> np.ndarray:
        """Replace the pool with the features of this view alone, and return it as (1, channels, rows, columns)."""
        self._pool.clear()
        self._run_encoder(camera_index, image)
        return self._engine.read_buffer(self._pool.current)

    def set_pool(self, pool: np.ndarray | None) -> None:
        """Replace the pool with a (1, channels, rows, columns) array, or clear it if `pool` is None."""
        self._pool.clear()
        if pool is not None:
            self._pool.advance()
            self._engine.write_buffer(self._pool.current, pool)

    def preview_maps(self) -> np.ndarray:
        """Return the maps that `finish_tick` would return, without advancing the recurrent state."""
        return self._run_head(self._state.current, self._state.next)

    def _run_encoder(self, camera_index: int, image: np.ndarray) -> None:
        self._engine.write_buffer(self._buffers["frame"], image[None])
        pool, next_pool = self._pool.advance()
        device_buffers = {"grid": self._sampling_grids[camera_index], "pool": pool, "next_pool": next_pool}
        self._engine.run_graph("encode", self._buffers | device_buffers)

    def _run_head(self, state: Buffer, next_state: Buffer) -> np.ndarray:
        device_buffers = {"pool": self._pool.current, "state": state, "next_state": next_state}
        self._engine.run_graph("head", self._buffers | device_buffers)
        return self._engine.read_output(self._buffers, "maps")


class _DoubleBuffer:
    """A device tensor that a graph updates. Two buffers alternate and a third stays zero, so nothing is copied."""

    def __init__(self, engine: Engine, zeros: np.ndarray) -> None:
        self.zeros = engine.create_buffer(zeros)
        self.current = self.zeros
        self.next = engine.create_buffer(zeros)
        self._after_next = engine.create_buffer(zeros)

    def clear(self) -> None:
        self.current = self.zeros

    def advance(self) -> tuple[Buffer, Buffer]:
        """Return the buffer to read and the buffer to write. The latter becomes `current`."""
        previous = self.current
        self.current = self.next
        self.next, self._after_next = self._after_next, self.next
        return previous, self.current
