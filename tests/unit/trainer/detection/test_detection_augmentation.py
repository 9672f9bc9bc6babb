import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from edge.geometry.camera_model import Calibration
from edge.geometry.floor_grid import OUT_OF_VIEW
from testing.rigs import IMAGE_SIZE, create_calibration
from trainer.detection import augmentation
from trainer.detection.copy_paste import paste_people


def sample_image(image, grid):
    image_tensor = torch.tensor(image).permute(2, 0, 1)[None].float()
    return torch.nn.functional.grid_sample(image_tensor, torch.tensor(grid), align_corners=False)[0].numpy()


@given(st.integers(0, 1000))
def test_sampling_grid_is_transformed_with_the_image(seed):
    rows, columns = np.indices((64, 96))
    gradient_image = np.stack([2 * columns, 3 * rows, np.full_like(rows, 77)], axis=-1).astype(np.uint8)
    grid = np.random.default_rng(seed).uniform(-0.9, 0.9, (1, 20, 20, 2)).astype(np.float32)
    grid[0, 0] = OUT_OF_VIEW
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(augmentation, "_sample_color_transform", lambda *_: np.eye(3, 4))
        monkeypatch.setattr(augmentation, "_compress_image", lambda image, _: image)
        images, augmented_grid = augmentation.augment_camera([gradient_image], grid, 1.3, np.random.default_rng(seed))

    assert (augmented_grid[0, 0] == OUT_OF_VIEW).all()
    errors = np.abs(sample_image(images[0], augmented_grid) - sample_image(gradient_image, grid))
    in_view_mask = augmented_grid[0, ..., 0] != OUT_OF_VIEW
    assert np.median(errors[:, in_view_mask].max(axis=0)) < 2.5


@pytest.mark.parametrize(("source_y", "expected_value"), [(3, 255), (6, 0)], ids=["in_front", "behind"])
def test_pasted_person_occludes_only_people_behind(source_y, expected_value):
    calibration = Calibration(**create_calibration((0, 0, 1.2), (0, 5, 1.2)))
    target_image = np.zeros((*IMAGE_SIZE[::-1], 3), np.uint8)
    source_image = np.full_like(target_image, 255)
    paste_people(target_image, np.array([[0, 4.0]]), source_image, np.array([[0, source_y], [2.5, 5]]), calibration)
    # The columns of the overlapping pair, of the second pasted person, and of the background.
    assert target_image[80, [128, 212, 20], 0].tolist() == [expected_value, 255, 0]
