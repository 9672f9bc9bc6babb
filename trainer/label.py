"""python -m trainer.label: generate pseudo-labels for a recording."""

from pathlib import Path
from typing import Annotated

import typer

from edge.cli import RigOption, run_command
from trainer.options import DEFAULT_DETECTOR


def main(
    rig_name: RigOption,
    recording_directory: Annotated[Path, typer.Option("--data", help="The recording directory.")],
    detector: Annotated[
        str, typer.Option(help="A Transformers object detection model: a Hugging Face Hub name or a directory.")
    ] = DEFAULT_DETECTOR,
    max_frames: Annotated[
        int | None,
        typer.Option(
            "--instants",
            min=1,
            help="The maximum number of frames per camera to run the detector on.",
            show_default="120 to 600, by pixel count",
        ),
    ] = None,
    keep_static: Annotated[
        bool, typer.Option("--keep-still", help="Also label static figures, such as mannequins, as people.")
    ] = False,
    output_directory: Annotated[
        Path | None,
        typer.Option(
            "--output",
            help="Write to this directory, which training does not read.",
            show_default="<data>/model-labels",
        ),
    ] = None,
) -> None:
    """Generate pseudo-labels for a recording with a pretrained person detector. An interrupted run resumes."""
    from trainer.labeling import label_recording
    from trainer.pseudo_labels.output import LabelOptions

    options = LabelOptions(detector=detector, max_frames=max_frames, keep_static=keep_static)
    label_recording(rig_name, recording_directory, options, output_directory)


if __name__ == "__main__":
    run_command(main)
