"""Benchmark the detector's recurrent state at several tick rates: python -m benchmarks.memory"""

from typing import Annotated

import typer

from edge.cli import ModelOption, RigOption, run_command
from edge.config.loading import load_detection_rig
from edge.inference.model_directory import find_detection_model
from edge.runtime.engine_cache import open_engine
from testing.scripted_scenes import EMPTY_FLOOR, ScriptedSceneRunner, sample_standing_people

TICK_RATES_HZ = (2, 5, 10, 25)
WALKING_PERSON_COUNT = 20
WALKING_DURATION_S = 30
STANDING_PERSON_COUNT = 5
GHOST_SEED_COUNT = 4
TABLE_HEADER = (
    "| Ticks per second | MODA, walking | Longest ghost | Standing: recall | Standing: false positives "
    "| Empty floor: false positives |"
)


def main(
    rig_name: RigOption = "shop.yaml",
    model_path: ModelOption = None,
    minutes: Annotated[float, typer.Option(help="Duration of the standing and empty-floor scenes.")] = 10,
) -> None:
    """Test the recurrent state of a model trained on the simulator's floor texture, at 2 to 25 ticks per second."""
    rig = load_detection_rig(rig_name)
    model = find_detection_model(rig, model_path, simulated=True)
    print(TABLE_HEADER)
    engine, _ = open_engine(model)
    with engine:
        for rate_hz in TICK_RATES_HZ:
            runner = ScriptedSceneRunner(engine, model.manifest, rig, rig.views, rate_hz)
            standing = runner.evaluate_static_scene(sample_standing_people(rig, STANDING_PERSON_COUNT), 60 * minutes)
            empty = runner.evaluate_static_scene(EMPTY_FLOOR, 60 * minutes)
            ghost_s = max(
                runner.measure_ghost_duration_s(WALKING_PERSON_COUNT, seed) for seed in range(GHOST_SEED_COUNT)
            )
            walking = runner.evaluate_walking_crowd(WALKING_PERSON_COUNT, WALKING_DURATION_S)
            print(
                f"| {rate_hz} | {walking.moda:.1f} | {ghost_s:.2f} s | {standing.recall:.1f}% | "
                f"{standing.false_positives} | {empty.false_positives} |",
                flush=True,
            )


if __name__ == "__main__":
    run_command(main)
