"""`edge.run --replay` and `edge.enrol` with the frozen classifier. Rendering its dataset requires the trainer."""

import json
import shutil

import numpy as np
import pytest

from edge.imaging.image_io import write_image
from edge.inference.model_directory import ModelDirectory
from edge.utils.files import write_atomic
from testing.commands import (
    BLOCK_TRAINER_IMPORTS,
    create_startup_env,
    invoke_checked,
    invoke_expect_failure,
    parse_json_lines,
    run_checked,
)
from testing.rigs import create_classification_rig, write_rig

TEST_OBJECT_COUNT = 64  # 16 each of three shapes and of the empty scene
MIN_ACCURACY = 0.95
MESSAGE_KEYS = [
    "schema",
    "rig",
    "seq",
    "time",
    "instant",
    "latency_ms",
    "simulated",
    "cameras",
    "label",
    "score",
    "top",
]


def run_replay(site, *options, rig=None, object_set=None, runner=invoke_checked, **runner_options):
    arguments = ("--rig", rig or site.rig, "--model", site.model, "--replay", object_set or site.object_set)
    return parse_json_lines(runner("edge.run", *arguments, "--output", "-", *options, **runner_options).stdout)


def get_true_label(message):
    return message["instant"].rpartition("-")[0].replace("empty", "unknown")


def select_known_objects(messages):
    return [message for message in messages if get_true_label(message) != "unknown"]


def get_view_counts(messages):
    return {len(message["cameras"]) for message in messages}


def enroll_objects(site, working_directory):
    return invoke_checked("edge.enrol", "--rig", site.rig, "--data", site.object_set, cwd=working_directory).stdout


@pytest.fixture(scope="module")
def messages(classification_site, tmp_path_factory):
    """The output of a replay in a process that cannot import the trainer's libraries."""
    env = create_startup_env(tmp_path_factory.mktemp("startup"), BLOCK_TRAINER_IMPORTS)
    return run_replay(classification_site, runner=run_checked, env=env)


def test_replay_publishes_every_object_in_name_order(messages):
    names = [message["instant"] for message in messages]
    assert len(names) == TEST_OBJECT_COUNT
    assert names == sorted(names)


def test_replay_labels_are_accurate(messages):
    assert np.mean([message["label"] == get_true_label(message) for message in messages]) > MIN_ACCURACY


def test_empty_scenes_are_unknown_after_all_allowed_views(messages):
    empty_scene_labels = [message["label"] for message in messages if get_true_label(message) == "unknown"]
    assert empty_scene_labels.count("unknown") >= 14
    assert get_view_counts(message for message in messages if message["label"] == "unknown") == {2}


def test_messages_have_sorted_normalized_scores(messages):
    for message in messages:
        scores = [entry["score"] for entry in message["top"]]
        assert list(message) == MESSAGE_KEYS
        assert scores == sorted(scores, reverse=True)
        assert sum(scores) == pytest.approx(1, abs=1e-3)
        assert message["score"] == scores[0]


def test_early_stopping_requires_a_high_score(messages):
    assert get_view_counts(messages) == {1, 2}
    assert min(message["score"] for message in messages if len(message["cameras"]) == 1) >= 0.98


def test_evaluation_agrees_with_replay(classification_site, messages):
    site = classification_site
    options = ("--rig", site.rig, "--model", site.model, "--data", site.object_set)

    metrics = json.loads(invoke_checked("trainer.evaluate", *options, "--json").stdout)

    known = select_known_objects(messages)
    accuracy = 100 * np.mean([message["top"][0]["label"] == get_true_label(message) for message in known])
    mean_view_count = np.mean([len(message["cameras"]) for message in known])
    assert metrics["engine"].startswith("OpenVINO")
    assert metrics["instance_accuracy"] == pytest.approx(accuracy, abs=0.01)
    assert metrics["encoded_views"] == pytest.approx(mean_view_count, abs=0.001)
    assert 1 <= metrics["encoded_views"] < 2
    assert metrics["map"] > 97


def test_views_all_uses_every_camera(classification_site):
    assert get_view_counts(run_replay(classification_site, "--views", "all")) == {4}


def test_fixed_policy_uses_the_manifest_subset(classification_site):
    expected_camera_ids = ModelDirectory.open(classification_site.model).manifest.fixed_sets[2]
    messages = run_replay(classification_site, "--policy", "fixed", "--views", 3)
    assert [sorted(message["cameras"]) for message in messages] == [expected_camera_ids] * TEST_OBJECT_COUNT


def test_round_robin_policy_cycles_through_the_cameras(classification_site):
    messages = run_replay(classification_site, "--policy", "round-robin")
    assert [message["cameras"] for message in messages[:3]] == [["C1", "C2"], ["C3", "C4"], ["C1", "C2"]]


def test_scores_below_the_threshold_are_unknown_and_early_stopping_can_be_disabled(classification_site, tmp_path):
    rig = write_rig(tmp_path / "rig.yaml", create_classification_rig(threshold=1, stop_early=False))
    messages = run_replay(classification_site, rig=rig)
    assert {message["label"] for message in select_known_objects(messages) if message["score"] < 1} == {"unknown"}
    assert get_view_counts(messages) == {2}


def test_uniform_images_are_unknown(classification_site, tmp_path):
    for brightness in (0, 128, 255):
        image = np.full((90, 160, 3), brightness, np.uint8)
        for view_number in (1, 2, 3, 4):
            write_image(tmp_path / f"ball/test/gray{brightness}_{view_number}.png", image)
    messages = run_replay(classification_site, object_set=tmp_path)
    assert [message["label"] for message in messages] == ["unknown"] * 3


def test_detection_rig_rejects_a_classification_model(classification_site):
    error = invoke_expect_failure("edge.run", "--rig", "terrace", "--model", classification_site.model)
    assert "is a classification model" in error


@pytest.fixture(scope="module")
def enrolled_directory(classification_site, tmp_path_factory):
    """A working directory whose default gallery has the training objects."""
    directory = tmp_path_factory.mktemp("enrolled")
    assert "Enrolled 192" in enroll_objects(classification_site, directory)
    return directory


def test_enrolling_is_idempotent(classification_site, enrolled_directory):
    assert "Enrolled 0" in enroll_objects(classification_site, enrolled_directory)


def test_nearest_gallery_matches_have_the_true_class(classification_site, enrolled_directory):
    messages = select_known_objects(run_replay(classification_site, cwd=enrolled_directory))

    assert np.mean([message["matches"][0]["label"] == get_true_label(message) for message in messages]) > MIN_ACCURACY
    distances = [match["distance"] for match in messages[0]["matches"]]
    assert len(distances) == 5
    assert distances == sorted(distances)


def test_corrupt_gallery_cache_is_rebuilt_with_added_objects(classification_site, enrolled_directory, tmp_path):
    gallery = shutil.copytree(enrolled_directory / "galleries" / "bench", tmp_path / "gallery")
    (gallery / ".embeddings.npz").write_bytes(b"PK\x03\x04 truncated")
    for path in (classification_site.object_set / "ball" / "test").glob("ball-0004_*"):
        write_atomic(gallery / "added ball" / path.name, path.read_bytes())

    messages = run_replay(classification_site, "--views", "all", "--gallery", gallery)

    expected = {"name": "ball-0004", "label": "added ball", "distance": pytest.approx(0, abs=0.01)}
    assert messages[0]["matches"][0] == expected


def test_dataset_and_gallery_support_removed_and_reordered_cameras(classification_site, enrolled_directory, tmp_path):
    cameras = create_classification_rig()["cameras"][1:]
    rig = write_rig(tmp_path / "rig.yaml", create_classification_rig(cameras=cameras[::-1]))

    messages = select_known_objects(run_replay(classification_site, rig=rig, cwd=enrolled_directory))

    assert np.mean([message["matches"][0]["label"] == get_true_label(message) for message in messages]) > MIN_ACCURACY
    assert "C1" not in {camera_id for message in messages for camera_id in message["cameras"]}
