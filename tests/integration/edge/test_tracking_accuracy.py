import itertools

from edge.config.loading import load_detection_rig
from edge.datasets.recording import read_recording_labels
from edge.geometry.floor_grid import FloorGrid
from edge.tracking.counter import PeopleCounter
from testing.tracking_metrics import score_tracks


def test_idf1_on_wildtrack_ground_truth(public_data):
    rig = load_detection_rig("wildtrack.yaml")
    counter = PeopleCounter(rig.regions, FloorGrid(floor=rig.floor, cell_m=0.15, margin=3), rig.floor, rig.calibrations)
    frames = []
    for frame_index, labels in itertools.islice(read_recording_labels(public_data / "wildtrack").items(), 60):
        result = counter.update(frame_index / 10, labels.positions, rig.camera_ids, rig.camera_ids)
        frames.append((labels, result.track_ids.tolist(), labels.positions))
    assert score_tracks(frames)["IDF1"] > 91
