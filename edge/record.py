"""The `edge.record` command: records video from a detection rig, or labeled objects from a classification rig."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from edge.cli import RigOption, run_command
from edge.enums import Split
from edge.errors import FewviewError

DEFAULT_DURATION_S = 300
DEFAULT_PERIODIC_DURATION_S = 10
DEFAULT_FPS = 5


def main(
    rig_name: RigOption,
    output_directory: Annotated[
        Path, typer.Option("--output", help="A new directory for a recording, or the object dataset to add to.")
    ],
    interval_s: Annotated[
        float | None,
        typer.Option("--every-s", min=0.1, max=86_400, help="Interval between clips or object captures, in seconds."),
    ] = None,
    max_count: Annotated[
        int | None, typer.Option("--count", min=1, help="Stop after this many clips or objects.")
    ] = None,
    clip_duration_s: Annotated[
        float | None,
        typer.Option(
            "--seconds",
            min=1,
            help="Detection: duration of each clip.",
            show_default=f"{DEFAULT_DURATION_S}; {DEFAULT_PERIODIC_DURATION_S} with --every-s",
        ),
    ] = None,
    max_fps: Annotated[
        float, typer.Option("--fps", min=1, max=30, help="Detection: maximum frame rate.")
    ] = DEFAULT_FPS,
    min_free_gb: Annotated[
        float, typer.Option("--keep-free-gb", min=0.01, help="Detection: stop when the free disk space falls to this.")
    ] = 1,
    label: Annotated[
        str | None, typer.Option(help="Classification: the objects' class; `unknown` for an empty inspection area.")
    ] = None,
    split: Annotated[
        Split | None,
        typer.Option(help="Classification: the dataset split to add to.", show_default="every fifth object to test"),
    ] = None,
) -> None:
    """Record synchronized video from all cameras of a rig, or capture labeled objects."""
    from edge.config.loading import load_rig
    from edge.config.rig import ClassificationRig
    from edge.recording.object_capture import capture_objects, validate_label
    from edge.recording.video_recorder import BYTES_PER_GB, RecorderConfig, record_video

    rig = load_rig(rig_name)
    if isinstance(rig, ClassificationRig):
        if label is None or clip_duration_s:
            raise FewviewError("This is a classification rig. Give --label, and omit --seconds.")
        label = validate_label(label)
        object_count = capture_objects(rig, output_directory, label, max_count, interval_s, split)
        train_arguments = shlex.join(["--rig", rig.source, "--data", str(output_directory)])
        print(f"{output_directory} now has {object_count} of {label}.")
        print(f"Next: python -m trainer.train {train_arguments}")
        return

    if label or split:
        raise FewviewError("This is a detection rig. Omit --label and --split.")
    config = RecorderConfig(
        clip_duration_s=clip_duration_s or (DEFAULT_PERIODIC_DURATION_S if interval_s else DEFAULT_DURATION_S),
        max_fps=max_fps,
        clip_interval_s=interval_s or 0,
        clip_count=max_count or (None if interval_s else 1),
        min_free_bytes=BYTES_PER_GB * min_free_gb,
    )
    frame_set_count, complete_count = record_video(rig, output_directory, config)
    print(f"Recorded {frame_set_count} frame sets in {output_directory}, {complete_count} of them from every camera.")


if __name__ == "__main__":
    run_command(main)
