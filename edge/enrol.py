"""The command `python -m edge.enrol`: adds objects to a gallery."""

from pathlib import Path
from typing import Annotated

import typer

from edge.cli import GalleryOption, RigOption, run_command
from edge.errors import FewviewError


def main(
    rig_file: RigOption,
    label: Annotated[str | None, typer.Option(help="Capture the object from the cameras, with this label.")] = None,
    dataset_directory: Annotated[
        Path | None, typer.Option("--data", help="Add the `train` split of this object dataset instead.")
    ] = None,
    gallery_directory: GalleryOption = None,
    max_count: Annotated[
        int | None, typer.Option("--count", min=1, help="Stop after this many captures.", show_default="at Ctrl-D")
    ] = None,
    interval_s: Annotated[
        float | None, typer.Option("--every-s", min=0.1, help="Seconds between captures.", show_default="on Enter")
    ] = None,
) -> None:
    """Add known objects to a gallery, without retraining. edge.run reports matches after its next start."""
    from edge.config.loading import load_classification_rig
    from edge.inference.gallery import resolve_gallery_directory
    from edge.recording.gallery_enrollment import enroll_captures, enroll_dataset

    rig = load_classification_rig(rig_file)
    gallery_directory = resolve_gallery_directory(rig, gallery_directory)
    if label is not None and dataset_directory is None:
        object_count = enroll_captures(rig, gallery_directory, label, max_count, interval_s)
    elif dataset_directory is not None and label is None:
        object_count = enroll_dataset(rig, gallery_directory, dataset_directory)
    else:
        raise FewviewError("Give exactly one of --label, to capture an object, and --data, to add a dataset.")
    print(f"Enrolled {object_count} in {gallery_directory}.")


if __name__ == "__main__":
    run_command(main)
