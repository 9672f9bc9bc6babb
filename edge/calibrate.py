"""The `python -m edge.calibrate` command: the calibration page, checkerboard calibration and calibration import."""

import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from edge.cli import run_command
from edge.enums import LengthUnit
from edge.errors import FewviewError

MIN_DIMENSION = 3


def main(
    rig_path: Annotated[
        Path | None, typer.Option("--rig", exists=True, dir_okay=False, help="The rig file to update.")
    ] = None,
    plan_path: Annotated[Path | None, typer.Option("--plan", help="A floor plan to annotate, as JPEG or PNG.")] = None,
    lens_paths: Annotated[
        list[Path] | None,
        typer.Option("--lens", help="A lens file to list on the page (repeatable), or the output of --checkerboard."),
    ] = None,
    image_directory: Annotated[
        Path | None,
        typer.Option("--pictures", help="A directory of <camera id>.jpg or .png images to use instead of the cameras."),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The page's TCP port; 0 selects a free one.")] = 8642,
    checkerboard_directory: Annotated[
        Path | None, typer.Option("--checkerboard", help="Calibrate a new --lens from the images in this directory.")
    ] = None,
    pattern_size_text: Annotated[
        str, typer.Option("--corners", help="The checkerboard's inner corners per row and column.")
    ] = "9x6",
    import_paths: Annotated[
        list[Path] | None,
        typer.Option("--import", help="A file of one --camera (repeatable), or a Wildtrack or MultiviewX directory."),
    ] = None,
    camera_id: Annotated[str | None, typer.Option("--camera", help="The id of the camera to import.")] = None,
    units: Annotated[LengthUnit | None, typer.Option(help="Length unit of the imported files.")] = None,
    size_text: Annotated[
        str | None, typer.Option("--size", help="Image size of the imported calibration, such as 1920x1080.")
    ] = None,
    is_fisheye: Annotated[
        bool, typer.Option("--fisheye", help="The imported distortion uses the cv2.fisheye model.")
    ] = False,
) -> None:
    """Calibrate a rig on a local web page, calibrate a lens from a checkerboard, or import calibrations."""
    if checkerboard_directory:
        if not lens_paths or len(lens_paths) > 1 or lens_paths[0].exists():
            raise FewviewError("--checkerboard requires exactly one --lens: a new file to write, such as wide.yaml.")
        _run_checkerboard(checkerboard_directory, _parse_dimensions(pattern_size_text, "--corners"), lens_paths[0])
    elif rig_path is None:
        raise FewviewError("--rig is required. Create a rig file with `python -m edge.init`.")
    elif import_paths:
        if units is None:
            raise FewviewError("--import requires --units: cm for Wildtrack, m for MultiviewX, usually mm for Tsai.")
        size = _parse_dimensions(size_text, "--size") if size_text else None
        _run_import(rig_path, import_paths, camera_id, units, size, is_fisheye)
    else:
        _run_page(rig_path, plan_path, lens_paths or [], image_directory, port)


def _parse_dimensions(text: str, flag: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,5})[xX](\d{1,5})", text)
    if not match or min(map(int, match.groups())) < MIN_DIMENSION:
        raise FewviewError(f"{flag} must be two integers of at least {MIN_DIMENSION} separated by x; got {text!r}.")
    return int(match[1]), int(match[2])


def _run_checkerboard(image_directory: Path, pattern_size: tuple[int, int], lens_path: Path) -> None:
    from edge.calibration.checkerboard import create_lens_file

    result = create_lens_file(image_directory, pattern_size, lens_path)
    print(
        f"Wrote {lens_path}: {result.lens.model} model, {result.board_count} boards, "
        f"RMS reprojection error {result.rms_error_px:.2f} pixels."
    )


def _run_import(
    rig_path: Path,
    source_paths: list[Path],
    camera_id: str | None,
    units: LengthUnit,
    size: tuple[int, int] | None,
    is_fisheye: bool,
) -> None:
    from edge.calibration.importers import import_calibrations

    calibrations = import_calibrations(rig_path, source_paths, camera_id, units, size, is_fisheye)
    for imported_id, calibration in calibrations.items():
        x, y, height_m = calibration.position
        print(f"{imported_id} is at x {x:.2f} and y {y:.2f}, {height_m:.2f} m above the floor.")
    print(f"Saved {rig_path}. Next: python -m edge.check --rig {shlex.quote(str(rig_path))}")


def _run_page(
    rig_path: Path, plan_path: Path | None, lens_paths: list[Path], image_directory: Path | None, port: int
) -> None:
    from edge.calibration.factory import create_calibration_server
    from edge.diagnostics.probes import capture_images

    server = create_calibration_server(rig_path, plan_path, lens_paths, image_directory, port, capture_images)
    with server, suppress(KeyboardInterrupt, SystemExit):
        print(f"Open {server.url} in a browser. After saving, press Ctrl-C here.", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    run_command(main)
