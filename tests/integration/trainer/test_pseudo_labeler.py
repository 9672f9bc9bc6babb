"""The pseudo-labeling pipeline on synthetic recordings, with a fake 2D detector."""

import json

import numpy as np
import pytest

from edge.config.loading import load_detection_rig
from edge.datasets.labels import FrameLabels, read_labels
from edge.datasets.recording import Recording, RecordingSettings
from edge.errors import FewviewError
from edge.imaging.image_io import read_image
from testing.colored_figures import FPS, install_color_detector, make_circular_walks, write_recording
from testing.commands import invoke_checked, invoke_expect_failure
from testing.rigs import create_calibration, create_detection_rig, write_rig
from trainer.detection.metrics import compare_labels
from trainer.pseudo_labels.frame_sampling import sample_frame_indices
from trainer.pseudo_labels.output import LabelOptions
from trainer.pseudo_labels.pipeline import PseudoLabeler

LEFT_HALF = (0, 0, 128, 160)
LOWER_HALF = (0, 85, 256, 160)
STANDING_POSITION = (2.5, 3.9)
MANUAL_ROW = "3,1,1,9\n"


@pytest.fixture(autouse=True)
def detector(monkeypatch):
    return install_color_detector(monkeypatch)


def create_rig(camera_count=2):
    rig_content = create_detection_rig()
    return rig_content | {"cameras": rig_content["cameras"][:camera_count], "views": min(camera_count, 2)}


def load_rig_content(directory, rig_content):
    return load_detection_rig(write_rig(directory / "rig.yaml", rig_content))


def create_labeler(directory, rig_content):
    return PseudoLabeler(load_rig_content(directory, rig_content), directory / "data")


def label_and_score(directory, rig_content, ground_truth, **options):
    """Label `directory/data`, and return the summary and the metrics against `ground_truth`."""
    rig = load_rig_content(directory, rig_content)
    labeler = PseudoLabeler(rig, directory / "data")
    summary = labeler.generate_labels(LabelOptions(**options))
    return summary, compare_labels(ground_truth, read_labels(labeler.output.labels_path), rig.floor)


def add_standing_person(labels, position):
    return {index: FrameLabels(np.vstack([frame.positions, position]), ()) for index, frame in labels.items()}


def get_data_arguments(directory):
    return "--rig", directory / "rig.yaml", "--data", directory / "data"


@pytest.fixture
def short_walk(tmp_path):
    """The ground truth of a 12-frame, two-camera recording in `tmp_path/data`, whose rig is `tmp_path/rig.yaml`."""
    ground_truth = make_circular_walks(12)
    write_recording(tmp_path / "data", create_rig(), ground_truth)
    write_rig(tmp_path / "rig.yaml", create_rig())
    return ground_truth


@pytest.mark.parametrize(
    ("camera_count", "occluders"),
    [(3, None), (2, None), (2, {"C1": LEFT_HALF}), (2, {"C1": LOWER_HALF})],
    ids=["three_lens_models", "two_cameras", "single_view_region", "feet_occluded_in_one_camera"],
)
def test_pseudo_labels_match_ground_truth(tmp_path, camera_count, occluders):
    ground_truth = make_circular_walks(60)
    write_recording(tmp_path / "data", create_rig(camera_count), ground_truth, occluders)
    summary, metrics = label_and_score(tmp_path, create_rig(camera_count), ground_truth)
    assert metrics.frame_count == 60
    assert metrics.moda > 93
    assert summary.get_warnings() == []


def test_feet_occluded_in_all_cameras_cause_no_calibration_warning(tmp_path):
    ground_truth = make_circular_walks(60)
    write_recording(tmp_path / "data", create_rig(), ground_truth, {"C1": LOWER_HALF, "C2": LOWER_HALF})
    summary, metrics = label_and_score(tmp_path, create_rig(), ground_truth)
    assert summary.get_warnings() == []
    assert metrics.moda > 80


def test_people_outside_floor_area_are_excluded(tmp_path):
    ground_truth = add_standing_person(add_standing_person(make_circular_walks(20), (2.5, 4.6)), (4, 9))
    write_recording(tmp_path / "data", create_rig(), ground_truth)
    summary, _ = label_and_score(tmp_path, create_rig(), ground_truth)
    assert summary.position_count == 60


def test_distant_people_are_detected_in_upscaled_tiles(tmp_path, detector):
    lens = {"size": [1920, 1080], "matrix": [[1100, 0, 959.5], [0, 1100, 539.5], [0, 0, 1]]}
    camera_positions = {"C1": (-2, -4, 7), "C2": (22, -4, 7)}
    rig_content = create_rig() | {"floor": {"area": [[0, 0], [20, 0], [20, 40], [0, 40]]}}
    for camera in rig_content["cameras"]:
        camera["calibration"] = create_calibration(camera_positions[camera["id"]], (10, 12, 0)) | lens
    ground_truth = {
        index: FrameLabels(np.array([(4 + 0.2 * index, 38), (16 - 0.2 * index, 33), (10, 4 + 0.2 * index)]), ())
        for index in range(6)
    }
    write_recording(tmp_path / "data", rig_content, ground_truth)
    half_size_image = read_image(tmp_path / "data/C1/0.png")[::2, ::2].copy()
    assert len(detector.detect(half_size_image)) < 3
    _, metrics = label_and_score(tmp_path, rig_content, ground_truth)
    assert metrics.moda == 100


def test_static_figure_is_reported_and_excluded_unless_kept(tmp_path):
    ground_truth = make_circular_walks(22 * FPS)
    with_mannequin = add_standing_person(ground_truth, STANDING_POSITION)
    write_recording(tmp_path / "data", create_rig(), with_mannequin)

    summary, metrics = label_and_score(tmp_path, create_rig(), ground_truth)
    (warning,) = summary.get_warnings()
    assert warning.startswith("Static figures")
    assert metrics.moda > 93

    _, metrics = label_and_score(tmp_path, create_rig(), with_mannequin, keep_static=True)
    assert metrics.moda > 93


def test_person_who_arrives_and_stands_still_is_not_static(tmp_path):
    ground_truth = make_circular_walks(22 * FPS)
    with_standing_person = add_standing_person(ground_truth, STANDING_POSITION)
    ground_truth |= {index: frame for index, frame in with_standing_person.items() if index > 6 * FPS}
    write_recording(tmp_path / "data", create_rig(), ground_truth)
    summary, _ = label_and_score(tmp_path, create_rig(), ground_truth)
    assert summary.static_figures == []


@pytest.mark.usefixtures("short_walk")
def test_ignore_region_added_after_recording_regenerates_labels(tmp_path):
    rig_content = create_rig()
    calibrations = load_rig_content(tmp_path, rig_content).calibrations
    RecordingSettings(fps=FPS, calibration=calibrations).write(tmp_path / "data")
    assert create_labeler(tmp_path, rig_content).ensure_labels().position_count == 36
    for camera in rig_content["cameras"]:
        camera["calibration"]["ignore"] = [[[0, 0], [1, 0], [1, 0.95], [0, 0.95]]]
    assert create_labeler(tmp_path, rig_content).ensure_labels().position_count == 0


def test_warning_names_camera_with_clock_offset(tmp_path):
    ground_truth = make_circular_walks(60)
    write_recording(tmp_path / "data", create_rig(3), ground_truth, delays={"C2": 4})
    summary, _ = label_and_score(tmp_path, create_rig(3), ground_truth)
    (warning,) = summary.get_warnings()
    assert warning.startswith("C2 disagrees with the other cameras: it shows people about 0.8 s later")


def test_miscalibrated_camera_is_reported_and_compensated(tmp_path):
    ground_truth = make_circular_walks(60)
    rig_content = create_rig(3)
    write_recording(tmp_path / "data", rig_content, ground_truth)
    rig_content["cameras"][0]["calibration"] = create_calibration((-2, -1.5, 3), (2.9, 1.6, 0.3))
    summary, metrics = label_and_score(tmp_path, rig_content, ground_truth)
    (warning,) = summary.get_warnings()
    assert warning.startswith("C1 disagrees with the other cameras: its median reprojection error is")
    assert metrics.moda > 93


def test_recording_without_two_consistent_cameras_is_rejected(tmp_path):
    ground_truth = make_circular_walks(60)
    write_recording(tmp_path / "data", create_rig(), ground_truth, delays={"C2": 9})
    with pytest.raises(FewviewError, match="No two cameras agree"):
        label_and_score(tmp_path, create_rig(), ground_truth)


def test_interrupted_detection_resumes_from_cache(tmp_path, short_walk, detector, monkeypatch):
    detect = detector.detect

    def detect_until_interrupt(image):
        if detector.call_count == 15:
            raise KeyboardInterrupt
        return detect(image)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(detector, "detect", detect_until_interrupt)
        label_and_score(tmp_path, create_rig(), short_walk)
    _, metrics = label_and_score(tmp_path, create_rig(), short_walk)
    assert metrics.moda == 100
    assert detector.call_count == 24


@pytest.mark.usefixtures("short_walk")
def test_command_writes_marked_labels_contact_sheet_and_options(tmp_path):
    stdout = invoke_checked("trainer.label", *get_data_arguments(tmp_path), "--instants", 50, "--keep-still").stdout
    output_directory = tmp_path / "data/model-labels"
    labels = read_labels(output_directory / "labels.csv")
    assert [frame.is_pseudo_label for frame in labels.values()] == [True] * 12
    assert read_image(output_directory / "contact-sheet.jpg").std() > 10
    stored_options = json.loads((output_directory / "summary.json").read_text())["choices"]
    assert stored_options == {"detector": "facebook/detr-resnet-50", "instants": 50, "keep_still": True}
    assert "Model-labelled 36 positions in 12 frames" in stdout
    assert "Next: python -m trainer.train" in stdout


@pytest.mark.usefixtures("short_walk")
def test_ground_truth_is_never_overwritten(tmp_path):
    ground_truth_path = tmp_path / "data/labels.csv"
    ground_truth_path.write_text("instant,x,y\n0,1,1\n")
    assert "has its own labels" in invoke_checked("trainer.label", *get_data_arguments(tmp_path)).stdout
    stderr = invoke_expect_failure("trainer.label", *get_data_arguments(tmp_path), "--output", tmp_path / "data")
    assert "will not be overwritten" in stderr
    assert ground_truth_path.read_text() == "instant,x,y\n0,1,1\n"


@pytest.mark.usefixtures("short_walk")
def test_edited_pseudo_labels_are_current_and_never_overwritten(tmp_path):
    labeler = create_labeler(tmp_path, create_rig())
    labeler.generate_labels(LabelOptions())
    edited_text = labeler.output.labels_path.read_text() + MANUAL_ROW
    labeler.output.labels_path.write_text(edited_text)
    assert labeler.ensure_labels().position_count == 36
    with pytest.raises(FewviewError, match="will not be overwritten"):
        labeler.generate_labels(LabelOptions())
    assert labeler.output.labels_path.read_text() == edited_text


def test_long_recording_is_sampled_where_people_move(tmp_path):
    empty_frame = FrameLabels(np.zeros((0, 2)), ())
    walks = make_circular_walks(800)
    ground_truth = {index: frame if 300 <= index < 500 else empty_frame for index, frame in walks.items()}
    write_recording(tmp_path / "data", create_rig(1), ground_truth)
    recording = Recording(tmp_path / "data", load_rig_content(tmp_path, create_rig(1)).calibrations)
    frame_indices = sample_frame_indices(recording, 96)
    assert 80 <= len(frame_indices) <= 96
    assert np.mean((frame_indices >= 280) & (frame_indices < 520)) > 0.8


def test_metrics_on_pseudo_labels_are_reported_as_agreement(tmp_path):
    write_recording(tmp_path / "data", create_rig(), make_circular_walks(70))
    write_rig(tmp_path / "rig.yaml", create_rig())
    arguments = (*get_data_arguments(tmp_path), "--model", tmp_path / "model")
    training_output = invoke_checked("trainer.train", *arguments, "--preset", "tiny", "--steps", 12).stdout
    evaluation_output = invoke_checked("trainer.evaluate", *arguments).stdout
    for output in (training_output, evaluation_output):
        assert "agreement" in output
        assert "MODP" not in output


@pytest.mark.parametrize("person_count", [0, 1])
def test_training_rejects_too_few_pseudo_labels(tmp_path, person_count):
    walks = make_circular_walks(30)
    ground_truth = {index: FrameLabels(frame.positions[:person_count], ()) for index, frame in walks.items()}
    write_recording(tmp_path / "data", create_rig(), ground_truth)
    write_rig(tmp_path / "rig.yaml", create_rig())
    stderr = invoke_expect_failure("trainer.train", *get_data_arguments(tmp_path), cwd=tmp_path)
    assert "Too few people to train on" in stderr
    assert "walk over the entire floor" in stderr
