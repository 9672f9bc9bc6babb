"""Imports calibrations: OpenCV's XML and YAML, Wildtrack, MultiviewX, Tsai's model and 3x4 projection matrices."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cv2
import numpy as np
from pydantic import ValidationError
from scipy.spatial.transform import Rotation

from edge.calibration.camera_fitting import round_and_validate
from edge.config.loading import load_rig_or_draft
from edge.config.yaml_editor import update_rig_file
from edge.config.yaml_loader import MAX_FILE_BYTES
from edge.enums import LengthUnit
from edge.errors import FewviewError
from edge.geometry.camera_model import Calibration
from edge.imaging.image_io import Size
from edge.utils.files import list_visible_entries
from edge.utils.validation import get_first_error_message

logger = logging.getLogger(__name__)

PUBLIC_DATASET_IMAGE_SIZE = (1920, 1080)
MAX_SKEW = 0.002  # As a fraction of the focal length.
KEY_ALIASES = {  # Keys are compared in lowercase and without underscores.
    "matrix": ("cameramatrix", "k", "mtx", "intrinsic", "intrinsics"),
    "distortion": ("distortioncoefficients", "distortioncoeffs", "distcoeffs", "dist", "d", "distortion"),
    "rvec": ("rvec", "r", "rotation", "rotationmatrix", "rotationvector"),
    "tvec": ("tvec", "t", "translation", "translationvector"),
    "projection": ("projectionmatrix", "p"),
    "width": ("imagewidth", "width"),
    "height": ("imageheight", "height"),
    "fisheye": ("fisheyemodel",),
}
# The parameter, its key in error messages, and its valid lengths.
REQUIRED_PARAMETERS = (("matrix", "camera_matrix", (9,)), ("rvec", "rvec", (3, 9)), ("tvec", "tvec", (3,)))

Parameters = dict[str, np.ndarray]  # Flat arrays, by the keys of `KEY_ALIASES`.


def import_calibrations(
    rig_path: Path,
    source_paths: Sequence[Path],
    camera_id: str | None,
    units: LengthUnit,
    size: Size | None,
    is_fisheye: bool,
) -> dict[str, Calibration]:
    """Write calibrations to the rig file, keeping each camera's ignore regions, and return them by camera id.

    Args:
        source_paths: The files of `camera_id`, or one Wildtrack or MultiviewX directory for all cameras.
    """
    rig = load_rig_or_draft(str(rig_path))
    paths_by_camera_id: dict[str, Sequence[Path]]
    if source_paths[0].is_dir():
        file_pairs = find_public_dataset_files(source_paths[0])
        size = size or PUBLIC_DATASET_IMAGE_SIZE
        if len(file_pairs) != len(rig.cameras) or camera_id:
            raise FewviewError(
                f"{source_paths[0]} has {len(file_pairs)} cameras. Importing a directory requires a rig with the same "
                f"number (this one has {len(rig.cameras)}), and no --camera."
            )
        paths_by_camera_id = dict(zip(rig.camera_ids, file_pairs, strict=True))
    elif camera_id is not None and camera_id in rig.camera_ids:
        paths_by_camera_id = {camera_id: source_paths}
    else:
        raise FewviewError(f"--camera must be one of {', '.join(rig.camera_ids)}.")

    calibrations = {}
    for camera in rig.cameras:
        if camera.id in paths_by_camera_id:
            calibration = read_calibration(paths_by_camera_id[camera.id], units.meters_per_unit, size, is_fisheye)
            if camera.calibration:
                calibration = calibration.model_copy(update={"ignore": camera.calibration.ignore})
            calibrations[camera.id] = calibration
    update_rig_file(rig_path, calibrations)
    return calibrations


def find_public_dataset_files(directory: Path) -> list[tuple[Path, Path]]:
    """Return each camera's intrinsics and extrinsics files in a Wildtrack or MultiviewX directory."""
    root = directory / "calibrations" if (directory / "calibrations").is_dir() else directory
    # Wildtrack's frames are undistorted, and match `intrinsic_zero`.
    intrinsics_directories = [root / name for name in ("intrinsic_zero", "intrinsic") if (root / name).is_dir()]
    if not intrinsics_directories or not (root / "extrinsic").is_dir():
        raise FewviewError(
            f"{directory} is not a Wildtrack or MultiviewX dataset. Pass one camera's files, with --camera."
        )
    return [
        (path, root / "extrinsic" / path.name.replace("intr_", "extr_"))
        for path in list_visible_entries(intrinsics_directories[0])
    ]


def read_calibration(
    paths: Sequence[Path], meters_per_unit: float, size: Size | None, is_fisheye: bool = False
) -> Calibration:
    """Read one camera's calibration, whose parameters may be distributed over several `paths`.

    Args:
        size: The calibrated image size. It may be None if a file specifies it.
        is_fisheye: Whether the distortion coefficients are those of `cv2.fisheye`.
    """
    source_name = ", ".join(map(str, paths))
    parameters: Parameters = {}
    for path in paths:
        parameters |= _read_parameters(path)
    if "projection" in parameters and "rvec" not in parameters:
        parameters |= _decompose_projection(parameters["projection"], source_name)
    if {"width", "height"} <= parameters.keys():
        stored_size = int(parameters["width"][0]), int(parameters["height"][0])
        if size not in (None, stored_size):
            raise FewviewError(
                f"{source_name}: the stored image size, {stored_size[0]}x{stored_size[1]}, differs from --size. "
                "Omit --size."
            )
        size = stored_size
    if "distortion" not in parameters and "projection" not in parameters:
        logger.warning("%s: `distortion_coefficients` is missing; assuming no distortion.", source_name)
    if size is None:
        raise FewviewError(f"{source_name}: the calibrated image size is missing. Pass it with --size.")
    for name, key, valid_lengths in REQUIRED_PARAMETERS:
        if len(parameters.get(name, ())) not in valid_lengths:
            raise FewviewError(
                f"{source_name}: expected `{key}` with {valid_lengths[0]} values. "
                "If it is in another file, add that file with --import."
            )

    rotation = parameters["rvec"]
    is_fisheye = is_fisheye or bool(parameters.get("fisheye", np.zeros(1)).any())
    fields: dict[str, Any] = {
        "size": size,
        "matrix": parameters["matrix"].reshape(3, 3),
        "model": "fisheye" if is_fisheye else "standard",
        "distortion": parameters.get("distortion", ()),
        "rvec": rotation if len(rotation) == 3 else cv2.Rodrigues(rotation.reshape(3, 3))[0].ravel(),
        "tvec": meters_per_unit * parameters["tvec"],
    }
    try:
        return round_and_validate(Calibration.model_construct(**fields))
    except ValidationError as error:
        raise FewviewError(f"{source_name}: {get_first_error_message(error)}. Check --units.") from None


def _read_parameters(path: Path) -> Parameters:
    """Detect the file's format from its content, and parse it."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise FewviewError(f"{path}: exceeds the limit of {MAX_FILE_BYTES:,} bytes for a calibration file.")
    try:
        text = path.read_text(encoding="utf-8-sig").strip()
        if "kappa1" in text:
            root = ElementTree.fromstring(text)
            return _convert_tsai({key: float(value) for element in root for key, value in element.attrib.items()})
        if text.startswith(("<", "%YAML")):
            return _parse_file_storage(cv2.FileStorage(text + "\n", cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY))
        tokens = re.findall(r"[^\s,;\[\]]+", re.sub("#.*", "", text))
        return {"projection": np.array(tokens, float)}
    except (ValueError, KeyError, SystemError, ElementTree.ParseError, cv2.error):
        raise FewviewError(
            f"{path}: unsupported format. Expected OpenCV's XML or YAML, Tsai's XML, or the 12 values of a projection "
            "matrix, in UTF-8."
        ) from None


def _parse_file_storage(storage: Any) -> Parameters:
    parameters = {}
    for key in storage.root().keys():  # noqa: SIM118 (a cv2.FileNode is not iterable)
        node = storage.getNode(key)
        normalized_key = key.lower().replace("_", "")
        if normalized_key == "distortionmodel":
            parameters["fisheye"] = np.array([node.string() in ("equidistant", "fisheye")])
        for name, aliases in KEY_ALIASES.items():
            if normalized_key in aliases:
                parameters[name] = _parse_array_node(node)
    return parameters


def _parse_array_node(node: Any) -> np.ndarray:
    """Flatten a `cv2.FileNode` that holds a matrix, a sequence or a scalar."""
    if node.isMap():
        node = node.getNode("data")  # OpenCV 4.11's `mat()` misreads integer literals in a floating-point matrix.
    elements = [node.at(index) for index in range(node.size())] if node.isSeq() else [node]
    return np.array([element.real() for element in elements], float)


def _decompose_projection(values: np.ndarray, source_name: str) -> Parameters:
    """Factor a projection matrix of any scale and sign as K [R | t], with a positive diagonal of K."""
    determinant = np.linalg.det(values.reshape(3, 4)[:, :3]) if len(values) == 12 else 0
    if not abs(determinant) > 0:  # Also rejects NaN.
        raise FewviewError(
            f"{source_name}: not a projection matrix. Expected a nonsingular matrix of 3 rows and 4 columns, "
            "with `.` as the decimal separator."
        )
    projection = np.sign(determinant) * values.reshape(3, 4)
    matrix, rotation = cv2.decomposeProjectionMatrix(projection)[:2]
    signs = np.sign(np.diag(matrix))
    matrix = matrix * signs
    rotation = signs[:, None] * rotation
    if abs(matrix[0, 1]) > MAX_SKEW * matrix[0, 0]:
        raise FewviewError(
            f"{source_name}: the skew is {abs(matrix[0, 1]) / matrix[0, 0]:.2%} of the focal length, above the limit "
            f"of {MAX_SKEW:.1%} for a physical camera. Calibrate on the calibration page instead."
        )
    tvec = np.linalg.solve(matrix, projection[:, 3])
    return {"matrix": np.triu(matrix / matrix[2, 2]).ravel(), "rvec": rotation.ravel(), "tvec": tvec}


def _convert_tsai(tsai: dict[str, float]) -> Parameters:
    """Convert Tsai's camera model to OpenCV's.

    Tsai's distortion maps distorted to undistorted radii. OpenCV's is the inverse, so it is fitted by least squares.
    """
    pixel_pitch = np.array([tsai["dpx"] / tsai["sx"], tsai["dpy"]])
    center = np.array([tsai["cx"], tsai["cy"]])
    size = np.array([tsai["width"], tsai["height"]])
    max_sensor_radius = np.linalg.norm(np.maximum(center, size - center) * pixel_pitch)
    sensor_radii = np.linspace(0.01, 1) * max_sensor_radius
    distorted_radii = sensor_radii / tsai["focal"]
    undistorted_radii = sensor_radii * (1 + tsai["kappa1"] * sensor_radii**2) / tsai["focal"]
    design_matrix = undistorted_radii[:, None] ** [3, 5, 7]
    k1, k2, k3 = np.linalg.lstsq(design_matrix, distorted_radii - undistorted_radii, rcond=None)[0]
    fx, fy = tsai["focal"] / pixel_pitch
    return {
        "width": size[:1],
        "height": size[1:],
        "matrix": np.array([fx, 0, center[0], 0, fy, center[1], 0, 0, 1]),
        "distortion": np.array([k1, k2, 0, 0, k3]),
        "rvec": Rotation.from_euler("xyz", [tsai["rx"], tsai["ry"], tsai["rz"]]).as_rotvec(),
        "tvec": np.array([tsai["tx"], tsai["ty"], tsai["tz"]]),
    }
