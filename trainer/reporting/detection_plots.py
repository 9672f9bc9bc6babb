"""The plots of the detection report."""

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from trainer.detection.comparison import ComparisonMethod
from trainer.reporting import plots
from trainer.reporting.detection_results import DetectionResults

CURVE_STYLES = {
    ComparisonMethod.LEARNED: plots.LEARNED_STYLE._replace(zorder=3),
    ComparisonMethod.LEARNED_WITH_DECODE_COST: plots.LEARNED_VARIANT_STYLE,
    ComparisonMethod.COVERAGE: plots.CurveStyle(plots.GREEN, "x", "--"),
    ComparisonMethod.FIXED: plots.FIXED_STYLE,
    ComparisonMethod.ROUND_ROBIN: plots.CurveStyle(plots.GREEN, "^", "-"),
    ComparisonMethod.RANDOM: plots.RANDOM_STYLE,
    ComparisonMethod.PER_FRAME: plots.CurveStyle(plots.PURPLE, "D", "-"),
    ComparisonMethod.ORACLE: plots.ORACLE_STYLE,
    ComparisonMethod.DOWNSCALED: plots.CurveStyle(plots.ORANGE, "v", "--"),
}
# The MODA axis is cropped, so that one poor baseline does not compress the other curves.
MODA_RANGE_BELOW_BEST = 25
MODA_RANGE_BELOW_LEARNED = 5
MODA_AXIS_PADDING = 1
MAX_HORIZONTAL_LABEL_CHARACTERS = 45


def plot_accuracy(results: DetectionResults, figure: Figure) -> None:
    """Plot each policy's MODA against the number of encoded views, and against the fraction of decoded frames."""
    views_axes, decoding_axes = figure.subplots(1, 2)
    all_views_result, *partial_results = results.results
    for method, style in CURVE_STYLES.items():
        curve = [result for result in partial_results if result.method is method]
        modas = [result.moda for result in curve]
        plots.plot_curve(views_axes, [result.views for result in curve], modas, style, method.value)
        plots.plot_curve(decoding_axes, [result.decoded_fraction for result in curve], modas, style, method.value)
    for axes in (views_axes, decoding_axes):
        label = f"all {all_views_result.views} views"
        axes.axhline(all_views_result.moda, color=plots.DARK_GRAY, linewidth=1, label=label)
        axes.set_ylim(_compute_moda_limits(results))

    y_label = "MODA, simulated" if results.is_simulated else "MODA"
    plots.format_axes(views_axes, "Views encoded per tick", y_label)
    plots.set_integer_x_ticks(views_axes)
    views_axes.legend(loc="lower right", fontsize="small")
    plots.format_axes(decoding_axes, "Frames decoded, with a keyframe interval of 1 s", y_label)
    decoding_axes.xaxis.set_major_formatter(PercentFormatter(1))


def plot_cameras(results: DetectionResults, figure: Figure) -> None:
    """Plot each camera's usage, and the MODA lost by disabling it."""
    usage_axes, ablation_axes = figure.subplots(1, 2)
    camera_ids = [camera.camera_id for camera in results.cameras]
    usage_axes.bar(camera_ids, [camera.usage for camera in results.cameras], color=plots.BLUE)
    usage_axes.set_ylabel(f"Ticks that use the camera, with {results.max_views} views")
    usage_axes.yaxis.set_major_formatter(PercentFormatter(1))

    for camera in results.cameras:
        difference = camera.ablation_difference
        if difference is not None:
            color = plots.LIGHT_GRAY if difference.is_tie else plots.RED
            ablation_axes.bar(camera.camera_id, -difference.points, color=color)
            ablation_axes.vlines(camera.camera_id, -difference.high, -difference.low, color=plots.BLACK)
    ablation_axes.axhline(0, color=plots.DARK_GRAY, linewidth=1)
    ablation_axes.set_ylabel("MODA lost without it (gray: not significant)")

    label_character_count = sum(len(camera_id) + 1 for camera_id in camera_ids)
    rotation_degrees = 90 if label_character_count > MAX_HORIZONTAL_LABEL_CHARACTERS else 0
    for axes in (usage_axes, ablation_axes):
        axes.tick_params("x", labelrotation=rotation_degrees)


def _compute_moda_limits(results: DetectionResults) -> tuple[float, float]:
    """Return axis limits that include the best result and the complete curve of the learned policy."""
    modas = [result.moda for result in results.results]
    min_learned_moda = min(result.moda for result in results.results if result.method is ComparisonMethod.LEARNED)
    crop_limit = min(max(modas) - MODA_RANGE_BELOW_BEST, min_learned_moda - MODA_RANGE_BELOW_LEARNED)
    return max(min(modas), crop_limit) - MODA_AXIS_PADDING, max(modas) + MODA_AXIS_PADDING
