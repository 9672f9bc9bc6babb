"""Public datasets are read as published, and the bundled rigs match their calibrations."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from edge.config.loading import load_classification_rig, load_detection_rig
from edge.datasets.object_dataset import ObjectDataset
from edge.datasets.recording import Recording, read_recording_labels
from edge.geometry.floor import lift_to_heights


def project_to_pixels(calibration, points):
    return (calibration.project_points(points) + 1) * calibration.size / 2 - 0.5


def test_wildtrack_annotations_are_read(public_data):
    labels = read_recording_labels(public_data / "wildtrack")
    assert len(labels) == 400
    assert sum(len(frame_labels.ids) for frame_labels in labels.values()) == 9518


def test_multiviewx_frames_and_annotations_are_read(public_data):
    directory = public_data / "multiviewx"
    recording = Recording(directory, load_detection_rig("multiviewx").calibrations)
    assert recording.frame_indices.tolist() == list(range(10))
    assert list(read_recording_labels(directory)) == list(range(10))
    assert recording.get_frame_set(3).get_image("C6", (64, 36)).shape == (36, 64, 3)


@pytest.mark.parametrize("name", ["wildtrack", "multiviewx"])
def test_annotated_positions_project_to_bottom_of_annotated_boxes(public_data, name):
    positions = read_recording_labels(public_data / name)[0].positions
    first_annotation_path = min((public_data / name / "annotations_positions").glob("*.json"))
    people = json.loads(first_annotation_path.read_text())
    for camera_index, camera in enumerate(load_detection_rig(name).cameras):
        views = [person["views"][camera_index] for person in people]
        boxes = np.array([[view[key] for key in ("xmin", "xmax", "ymin", "ymax")] for view in views])
        is_unclipped = (boxes > 0).all(axis=1) & (boxes[:, 1] < 1919) & (boxes[:, 3] < 1079)
        assert is_unclipped.any(), camera.id
        foot_pixels = project_to_pixels(camera.calibration, lift_to_heights(positions[is_unclipped], [0])[0])
        left, right, top, bottom = boxes[is_unclipped].T
        relative_errors = np.hypot(foot_pixels[:, 0] - (left + right) / 2, foot_pixels[:, 1] - bottom) / (bottom - top)
        assert relative_errors.max() < 0.12, camera.id


def test_terrace_rig_matches_published_tsai_calibration(public_data):
    rig = load_detection_rig("terrace")
    sample_points = rig.floor.sample_points([0, 1.7]).reshape(-1, 3)
    for camera_index, camera in enumerate(rig.cameras):
        root = ElementTree.parse(public_data / f"terrace/calibrations/terrace-tsai-c{camera_index}.xml").getroot()
        tsai = {key: float(value) for element in root for key, value in element.attrib.items()}
        points = sample_points[camera.calibration.is_in_view(sample_points)]

        rays_mm = Rotation.from_euler("xyz", [tsai[key] for key in ("rx", "ry", "rz")]).apply(1000 * points)
        rays_mm += [tsai[key] for key in ("tx", "ty", "tz")]
        expected_mm = tsai["focal"] * rays_mm[:, :2] / rays_mm[:, 2:]

        sensor_mm = (project_to_pixels(camera.calibration, points) - (tsai["cx"], tsai["cy"])) * tsai["dpx"]
        undistorted_mm = sensor_mm * (1 + tsai["kappa1"] * (sensor_mm**2).sum(axis=1, keepdims=True))
        max_error_px = np.abs(undistorted_mm - expected_mm).max() / tsai["dpx"]
        assert max_error_px < 0.05, camera.id


@pytest.mark.parametrize(("dataset_name", "rig_name"), [("mvcnn-12", "modelnet12"), ("rotationnet-20", "modelnet20")])
def test_modelnet_renderings_are_read(public_data, dataset_name, rig_name):
    rig = load_classification_rig(rig_name)
    samples = ObjectDataset.from_rig(rig, public_data / "modelnet/view-samples" / dataset_name, None).samples
    assert any(list(sample.files) == rig.camera_ids for sample in samples)
    for sample in samples:
        assert sample.name.startswith(sample.label)
        assert sample.get_image(next(iter(sample.files)), (32, 32)).any()
