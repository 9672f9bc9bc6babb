"""`trainer.render`, with its worker processes and OpenGL."""

from collections import Counter

import numpy as np
import pytest
import trimesh
from PIL import Image

from edge.config.loading import load_classification_rig
from edge.datasets.object_dataset import ObjectDataset
from edge.geometry.camera_model import Calibration
from testing.commands import invoke_checked, invoke_expect_failure
from testing.rigs import IMAGE_SIZE, create_calibration, create_classification_rig, write_rig
from trainer.rendering.mesh_io import read_mesh

RED = (230, 20, 20)
INVALID_FILES = {
    "empty.stl": "",
    "truncated.off": "OFF\n8 12 0\n0 0 0\n",
    "text.glb": "hello",
    "nan.obj": "v nan 0 0\nf 1 1 1",
}
LENS_OVERRIDES = {
    "pinhole": {},
    "barrel": {"distortion": [-0.3, 0.05, 0, 0, 0]},
    "fisheye": {"model": "fisheye", "distortion": [0.02, 0, 0, 0]},
}


@pytest.fixture
def mesh_directory(tmp_path):
    directory = tmp_path / "meshes"
    directory.mkdir()
    return directory


def render_meshes(mesh_directory, output_directory, *options, rig_content=None):
    """Run the command, and return the dataset's samples by name and the command's result."""
    rig = write_rig(mesh_directory.with_name("rig.yaml"), rig_content or create_classification_rig())
    paths = ("--rig", rig, "--meshes", mesh_directory, "--output", output_directory)
    result = invoke_checked("trainer.render", *paths, *options)
    dataset = ObjectDataset.from_rig(load_classification_rig(rig), output_directory, None)
    return {sample.name: sample for sample in dataset.samples}, result


def write_box_in_every_format(mesh_directory):
    """Write nine files. The box is red in all but plain.stl."""
    box = trimesh.creation.box()
    box.export(mesh_directory / "plain.stl")
    box.visual.vertex_colors = RED
    for suffix in ("ply", "obj", "glb"):
        box.export(mesh_directory / f"vertex-{suffix}.{suffix}")
    vertex_lines = "".join(f"{x} {y} {z}\n" for x, y, z in box.vertices)
    face_lines = "".join(f"3 {a} {b} {c} 230 20 20\n" for a, b, c in box.faces)
    (mesh_directory / "modelnet-header.off").write_text(f"OFF8 12 0\n{vertex_lines}{face_lines}")

    textured_box = trimesh.creation.box()
    textured_box.visual = trimesh.visual.TextureVisuals(np.full((8, 2), 0.5), image=Image.new("RGB", (4, 4), RED))
    textured_box.export(mesh_directory / "texture-glb.glb")
    textured_box.export(mesh_directory / "texture-obj.obj")

    point_count = 3000
    points = trimesh.sample.sample_surface(box, point_count, seed=0)[0]
    colors = np.tile(RED, (point_count, 1))
    trimesh.PointCloud(points, colors).export(mesh_directory / "cloud.ply")
    scan_table = np.column_stack([points, points, colors, np.zeros((point_count, 2))])
    np.append(point_count, scan_table).astype("<f4").tofile(mesh_directory / "scan.bin")


def test_all_formats_keep_their_color_and_invalid_files_are_skipped(mesh_directory, tmp_path):
    write_box_in_every_format(mesh_directory)
    for filename, content in INVALID_FILES.items():
        (mesh_directory / filename).write_text(content)

    samples, result = render_meshes(mesh_directory, tmp_path / "dataset", "--variants", 1, "--size", 64)

    for filename in INVALID_FILES:
        assert f"{filename} is skipped" in result.stderr
    assert "Skipped 4 invalid files" in result.stdout
    assert len(samples) == 9
    for name, sample in samples.items():
        image = sample.get_image("C1", (64, 64)).astype(int)
        red, green, _ = image[28:36, 28:36].mean(axis=(0, 1))
        assert red > 60, name
        if name == "plain":
            assert abs(red - green) < 5
        else:
            assert red > 4 * green, name
        assert image[0, 0].max() < 12, name


@pytest.mark.parametrize("options, expected_ratio, tolerance", [((), 1, 0.02), (("--units", "mm"), 2, 0.12)])
def test_relative_size_is_preserved_only_with_units(mesh_directory, tmp_path, options, expected_ratio, tolerance):
    for name, radius in (("large", 20), ("small", 10)):
        trimesh.creation.icosphere(2, radius).export(mesh_directory / f"{name}.stl")
    samples, _ = render_meshes(mesh_directory, tmp_path / "dataset", "--variants", 1, "--size", 96, *options)
    areas_px = {name: (sample.get_image("C1", (96, 96))[..., 0] > 20).sum() for name, sample in samples.items()}
    assert (areas_px["large"] / areas_px["small"]) ** 0.5 == pytest.approx(expected_ratio, abs=tolerance)


def test_calibrated_cameras_render_mesh_at_its_projection(mesh_directory, tmp_path):
    ball = trimesh.creation.icosphere(3, 50)
    ball.export(mesh_directory / "ball.stl")
    cameras = [
        {"id": name, "url": "a.mp4", "calibration": create_calibration((0.1, -0.4, 0.3), (0.12, 0, 0), **overrides)}
        for name, overrides in LENS_OVERRIDES.items()
    ]
    rig_content = create_classification_rig(cameras=cameras, views=1)

    options = ("--variants", 1, "--units", "mm")
    samples, _ = render_meshes(mesh_directory, tmp_path / "dataset", *options, rig_content=rig_content)

    world_points = ball.vertices / 1000 + (0, 0, 0.05)  # The ball rests on the ground plane.
    for camera in cameras:
        rows, columns = np.nonzero(samples["ball"].get_image(camera["id"], IMAGE_SIZE)[..., 0] > 15)
        pixels = (Calibration(**camera["calibration"]).project_points(world_points) + 1) * IMAGE_SIZE / 2 - 0.5
        actual_box = [columns.min(), rows.min(), columns.max(), rows.max()]
        assert actual_box == pytest.approx([*pixels.min(axis=0), *pixels.max(axis=0)], abs=2), camera["id"]


@pytest.mark.parametrize("pose", ["resting", "any"])
def test_single_file_yields_distinct_variants_and_empty_scenes(mesh_directory, tmp_path, pose):
    trimesh.creation.cone(1, 3).export(mesh_directory / "cone.stl")
    samples, _ = render_meshes(mesh_directory, tmp_path / "dataset", "--variants", 5, "--size", 32, "--pose", pose)
    assert Counter(sample.label for sample in samples.values()) == {"cone": 5, "unknown": 5}
    assert len({sample.get_image("C1", (32, 32)).tobytes() for sample in samples.values()}) == 10
    assert len(list((tmp_path / "dataset/cone/test").iterdir())) == 4  # One object in four views.


def test_class_with_many_files_is_split_by_file(mesh_directory, tmp_path):
    (mesh_directory / "box").mkdir()
    for index in range(5):
        trimesh.creation.box((1, 1, index + 1)).export(mesh_directory / "box" / f"box{index}.stl")
    render_meshes(mesh_directory, tmp_path / "dataset", "--variants", 6, "--size", 32)
    assert {path.name[:4] for path in (tmp_path / "dataset/box/train").iterdir()} == {"box0", "box1", "box2", "box3"}
    assert {path.name[:4] for path in (tmp_path / "dataset/box/test").iterdir()} == {"box4"}


def test_modelnet_files_are_parsed(public_data):
    paths = list((public_data / "modelnet" / "off-samples").rglob("*.off"))
    assert len(paths) > 3
    for path in paths:
        assert read_mesh(path).primitives[0].faces.size > 30, path


def test_step_file_and_nonempty_output_directory_are_rejected(mesh_directory, tmp_path):
    (mesh_directory / "part.step").write_text("ISO-10303-21;")
    arguments = ("trainer.render", "--rig", "modelnet12.yaml", "--meshes", mesh_directory, "--output")
    assert "Export it as STL" in invoke_expect_failure(*arguments, tmp_path / "dataset")
    assert "is not empty" in invoke_expect_failure(*arguments, mesh_directory)
