"""The `python -m benchmarks.calibration` command: the accuracy of calibration from noisy clicks."""

from typing import Annotated

import numpy as np
import typer

from edge.calibration.checkerboard import calibrate_lens
from edge.cli import SeedOption, run_command
from edge.config.loading import load_detection_rig
from testing.calibration import PATTERN_SIZE, WIDE_LENSES, measure_floor_errors, simulate_board_corners


def main(
    trial_count: Annotated[int, typer.Option("--trials", help="Trials per camera and lens.")] = 20,
    seed: SeedOption = 0,
) -> None:
    """Simulate noisy clicks on Wildtrack's floor, and print the median error over each camera's visible floor."""
    rig = load_detection_rig("wildtrack.yaml")
    rng = np.random.default_rng(seed)
    print("| Lens | Median error, cm | By camera | At the image border |")
    for lens_name, true_lens in {"Wildtrack's, unknown": None, **WIDE_LENSES}.items():
        errors_cm_by_camera = []
        border_errors_cm = []
        for ground_truth in rig.calibrations.values():
            estimated_lens = None
            if true_lens:
                ground_truth = ground_truth.model_copy(update=dict(true_lens))
                board_corners = simulate_board_corners(true_lens, rng)
                estimated_lens = calibrate_lens(true_lens.size, board_corners, PATTERN_SIZE).lens
            trials = [measure_floor_errors(ground_truth, rig.floor, estimated_lens, rng) for _ in range(trial_count)]
            errors_cm_by_camera.append(100 * np.concatenate([errors_m for errors_m, _ in trials]))
            border_errors_cm += [100 * border_errors_m for _, border_errors_m in trials]
        median_cm = np.median(np.concatenate(errors_cm_by_camera))
        camera_medians = ", ".join(f"{np.median(errors_cm):.1f}" for errors_cm in errors_cm_by_camera)
        border_median_cm = np.median(np.concatenate(border_errors_cm))
        print(f"| {lens_name} | {median_cm:.1f} | {camera_medians} | {border_median_cm:.1f} |")


if __name__ == "__main__":
    run_command(main)
