"""Loads meshes and point clouds, with their colors and textures."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import trimesh

from edge.enums import LengthUnit
from trainer.rendering.options import Axis

MESH_SUFFIXES = (".off", ".obj", ".ply", ".stl", ".glb", ".bin")
Y_UP_SUFFIXES = (".glb", ".bin")
Y_UP_TO_Z_UP = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])  # Multiplies row vectors.
MAX_FILE_BYTES = 1_000_000_000
UTF8_BOM = b"\xef\xbb\xbf"
OFF_HEADER_PATTERN = re.compile(rb"\s*(?:ST)?(?P<colors>C?)(?P<normals>N?)OFF")
SCANOBJECTNN_COLUMN_COUNT = 11  # Position, normal, color and two labels.


class InvalidMeshError(Exception):
    """A file cannot be rendered. The message is a lowercase clause that gives the reason."""


@dataclass(frozen=True)
class Primitive:
    """A triangle mesh or a point cloud that is rendered with one draw call."""

    vertices: np.ndarray  # (vertices, 3)
    faces: np.ndarray | None  # (triangles, 3); None for a point cloud
    colors: np.ndarray | None = None  # (vertices or 1, 3), in [0, 1]
    texture: np.ndarray | None = None  # RGB, bottom row first
    uv: np.ndarray | None = None  # (vertices, 2)

    @property
    def referenced_vertices(self) -> np.ndarray:
        """The vertices that belong to a face, or all vertices of a point cloud."""
        if self.faces is None:
            return self.vertices
        return self.vertices[np.flatnonzero(np.bincount(self.faces.ravel()))]


@dataclass(frozen=True)
class Mesh:
    """The geometry of one file, with z up and the origin at the center of its bounding box."""

    primitives: list[Primitive]
    points: np.ndarray  # (points, 3): the referenced vertices of all primitives
    radius: float  # Of the bounding sphere about the origin.


def read_mesh(path: Path, up_axis: Axis | None = None, units: LengthUnit | None = None) -> Mesh:
    """Read a mesh or point cloud, center it, rotate `up_axis` to z, and convert `units` to meters.

    Raises:
        InvalidMeshError: The file is too large, cannot be parsed, or has no valid geometry.
    """
    suffix = path.suffix.lower()
    read_primitives = {".off": _read_off, ".bin": _read_scanobjectnn}.get(suffix, _read_with_trimesh)
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InvalidMeshError(f"the file exceeds the limit of {MAX_FILE_BYTES:,} bytes")
        primitives = read_primitives(path)
        points = np.concatenate([primitive.referenced_vertices for primitive in primitives] or [np.zeros((0, 3))])
    except InvalidMeshError:
        raise
    except Exception as error:  # noqa: BLE001 (the loaders raise arbitrary exception types on corrupt files)
        raise InvalidMeshError(
            f"cannot parse the file as {suffix[1:].upper()} ({type(error).__name__}: {error})"
        ) from None
    if len(points) == 0 or not np.isfinite(points).all() or not np.ptp(points, axis=0).any():
        raise InvalidMeshError("the geometry is empty, has zero extent, or has NaN or infinite coordinates")

    is_y_up = up_axis is Axis.Y or (up_axis is None and suffix in Y_UP_SUFFIXES)
    scale = units.meters_per_unit if units and suffix != ".glb" else 1  # glTF is always in meters.
    transform = scale * (Y_UP_TO_Z_UP if is_y_up else np.eye(3))
    center = (points.min(axis=0) + points.max(axis=0)) / 2
    points = (points - center) @ transform
    primitives = [replace(primitive, vertices=(primitive.vertices - center) @ transform) for primitive in primitives]
    return Mesh(primitives, points, radius=float(np.linalg.norm(points, axis=1).max()))


def _read_off(path: Path) -> list[Primitive]:
    """Parse an OFF file with its colors, which trimesh drops.

    The element counts may follow the header without a separator, as in ModelNet.
    """
    content = re.sub(rb"#.*", b"", path.read_bytes().removeprefix(UTF8_BOM))
    header = OFF_HEADER_PATTERN.match(content)
    if not header:
        raise InvalidMeshError("the OFF header is missing")
    count_line, *lines = filter(bytes.strip, content[header.end() :].splitlines())
    vertex_count, face_count = map(int, count_line.split()[:2])
    if vertex_count <= 0 or len(lines) < vertex_count + face_count:
        raise InvalidMeshError(
            f"the file is empty or truncated ({len(lines)} lines for {vertex_count} vertices and {face_count} faces)"
        )
    vertex_table = _parse_table(lines[:vertex_count])
    vertices = vertex_table[:, :3]
    color_column = 6 if header["normals"] else 3
    colors = _normalize_colors(vertex_table[:, color_column : color_column + 3]) if header["colors"] else None

    # Faces with the same corner count and column count are parsed as one table.
    lines_by_layout = defaultdict(list)
    for line in lines[vertex_count : vertex_count + face_count]:
        tokens = line.split()
        lines_by_layout[int(tokens[0]), len(tokens)].append(line)
    primitives = [
        _parse_off_faces(face_lines, corner_count, vertices, colors)
        for (corner_count, _), face_lines in lines_by_layout.items()
    ]
    nonempty_primitives = [primitive for primitive in primitives if len(primitive.referenced_vertices)]
    return nonempty_primitives or [Primitive(vertices, None, colors)]


def _parse_off_faces(
    lines: list[bytes], corner_count: int, vertices: np.ndarray, vertex_colors: np.ndarray | None
) -> Primitive:
    """Triangulate polygons of `corner_count` corners as fans. Face colors take precedence over `vertex_colors`."""
    face_table = _parse_table(lines)
    fan_columns = [(1, column, column + 1) for column in range(2, corner_count)]
    faces = face_table[:, fan_columns].astype(np.int64).reshape(-1, 3)
    if not ((faces >= 0) & (faces < len(vertices))).all():
        raise InvalidMeshError(f"a face has a vertex index outside 0 to {len(vertices) - 1}")
    primitive = Primitive(vertices, faces, vertex_colors)
    face_colors = face_table[:, corner_count + 1 : corner_count + 4]
    if face_colors.shape[1] != 3:
        return primitive
    return _apply_face_colors(primitive, _normalize_colors(face_colors).repeat(len(fan_columns), axis=0))


def _parse_table(lines: list[bytes]) -> np.ndarray:
    return np.loadtxt(lines, ndmin=2)


def _read_scanobjectnn(path: Path) -> list[Primitive]:
    values = np.fromfile(path, "<f4")
    if len(values) == 0 or values[0] != (len(values) - 1) / SCANOBJECTNN_COLUMN_COUNT:
        raise InvalidMeshError(
            f"expected ScanObjectNN's format: a point count, then {SCANOBJECTNN_COLUMN_COUNT} float32 values per point"
        )
    table = values[1:].reshape(-1, SCANOBJECTNN_COLUMN_COUNT)
    return [Primitive(table[:, :3], None, _normalize_colors(table[:, 6:9]))]


def _read_with_trimesh(path: Path) -> list[Primitive]:
    scene: Any = trimesh.load_scene(path, process=False)
    primitives = []
    for node in scene.graph.nodes_geometry:
        scene_from_node, geometry_name = scene.graph[node]
        geometry = scene.geometry[geometry_name]
        if isinstance(geometry, trimesh.Trimesh | trimesh.PointCloud) and len(geometry.vertices):
            primitive = _convert_trimesh_geometry(geometry)
            vertices = trimesh.transform_points(primitive.vertices, scene_from_node)
            primitives.append(replace(primitive, vertices=vertices))
    return primitives


def _convert_trimesh_geometry(geometry: Any) -> Primitive:
    visual = geometry.visual
    faces = getattr(geometry, "faces", ())
    primitive = Primitive(np.asarray(geometry.vertices), np.asarray(faces) if len(faces) else None)
    if visual.kind == "face":
        return _apply_face_colors(primitive, visual.face_colors[:, :3] / 255)
    if visual.kind == "vertex" and len(visual.vertex_colors):
        return replace(primitive, colors=visual.vertex_colors[:, :3] / 255)
    if visual.kind != "texture":
        return primitive

    material = visual.material
    image = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
    if image is not None and image.tobytes() == trimesh.visual.material.empty_material().image.tobytes():
        return primitive  # trimesh's placeholder, for a file with texture coordinates and no material.
    if image is not None and visual.uv is not None:
        texture = np.asarray(image.convert("RGB"))[::-1]
        return replace(primitive, colors=np.ones((1, 3)), texture=texture, uv=visual.uv)
    color_attribute = visual.vertex_attributes.get("color")  # glTF allows vertex colors in addition to a material.
    vertex_colors = 1 if color_attribute is None else trimesh.visual.to_rgba(color_attribute)[:, :3] / 255
    base_color_factor = getattr(material, "baseColorFactor", material.main_color)
    base_color = np.ones((1, 3)) if base_color_factor is None else base_color_factor[None, :3] / 255
    return replace(primitive, colors=vertex_colors * base_color)


def _apply_face_colors(primitive: Primitive, face_colors: np.ndarray) -> Primitive:
    """Give each face its own three vertices, so that (faces, 3) `face_colors` become vertex colors."""
    assert primitive.faces is not None
    vertices = primitive.vertices[primitive.faces.ravel()]
    return Primitive(vertices, np.arange(len(vertices)).reshape(-1, 3), face_colors.repeat(3, axis=0))


def _normalize_colors(colors: np.ndarray) -> np.ndarray:
    """Scale `colors` to [0, 1]. OFF and ScanObjectNN files use either that range or [0, 255]."""
    return colors / 255 if colors.max(initial=0) > 1 else colors
