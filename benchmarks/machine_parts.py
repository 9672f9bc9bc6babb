"""Generated meshes of machine parts, whose classes differ only on one side or only in size."""

import itertools
from pathlib import Path

import numpy as np
import trimesh

Box = tuple[tuple[float, float], tuple[float, float], tuple[float, float]]  # the x, y and z ranges, in millimeters

# A stepped housing with a deep port in its tall end. The insert in the port is visible only from near the front.
BODY_BOXES: list[Box] = [
    ((-40, 0), (-25, 25), (0, 22)),
    ((0, 22), (-25, 25), (0, 50)),
    ((-32, -12), (5, 25), (22, 32)),
]
PORT_BOXES: list[Box] = [
    ((22, 40), (-25, -16), (0, 50)),
    ((22, 40), (16, 25), (0, 50)),
    ((22, 40), (-16, 16), (0, 6)),
    ((22, 28), (-16, 16), (44, 50)),
]
INSERT_BOXES: dict[str, list[Box]] = {
    "plain": [],
    "pin": [((22, 30), (-5, 5), (15, 25))],
    "bar": [((22, 28), (-16, 16), (16, 23))],
    "rib": [((22, 28), (-3.5, 3.5), (6, 30))],
}
SCALES = {"large": 1.0, "small": 0.85}


def write_part_meshes(output_directory: Path) -> None:
    """Write `<insert>-<size>.stl` for every combination of insert and size."""
    output_directory.mkdir(parents=True, exist_ok=True)
    for (insert_name, insert_boxes), (size_name, scale) in itertools.product(INSERT_BOXES.items(), SCALES.items()):
        boxes = (*BODY_BOXES, *PORT_BOXES, *insert_boxes)
        meshes = [trimesh.creation.box(bounds=scale * np.transpose(box)) for box in boxes]
        trimesh.util.concatenate(meshes).export(output_directory / f"{insert_name}-{size_name}.stl")
