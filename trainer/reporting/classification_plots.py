"""The plots of the classification report."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from trainer.classification.comparison import ComparisonMethod
from trainer.classification.metrics import RECALL_LEVELS
from trainer.reporting import plots
from trainer.reporting.attention import AttentionSummary
from trainer.reporting.classification_results import ClassificationResults

CURVE_STYLES = {
    ComparisonMethod.LEARNED: plots.LEARNED_STYLE,
    ComparisonMethod.LEARNED_FIRST_VIEW: plots.LEARNED_VARIANT_STYLE,
    ComparisonMethod.FIXED: plots.FIXED_STYLE,
    ComparisonMethod.RANDOM: plots.RANDOM_STYLE,
    ComparisonMethod.ORACLE: plots.ORACLE_STYLE,
}
RETRIEVAL_WIDTH_INCHES = 7

CONFUSION_CELL_INCHES = 0.45
CONFUSION_MARGIN_INCHES = 2
CONFUSION_SIDE_RANGE_INCHES = (5, 13)
MAX_ANNOTATED_CLASS_COUNT = 20
MAX_NAMED_CLASS_COUNT = 60
MAX_CLASS_NAME_LENGTH = 24
DARK_CELL_FRACTION = 0.4  # darker cells get white text

MIN_VIEW_COLUMN_COUNT = 6
MAX_VIEW_COLUMN_COUNT = 12
VIEW_ROW_WIDTH_INCHES = 10.5
TITLE_HEIGHT_INCHES = 0.25
MAX_CAMERA_ID_LENGTH = 8


def plot_accuracy(results: ClassificationResults, figure: Figure) -> None:
    """Plot each policy's instance accuracy against the number of views."""
    axes = figure.subplots()
    for method, style in CURVE_STYLES.items():
        curve = [result for result in results.results if result.method is method]
        if curve:
            accuracies = [result.instance_accuracy for result in curve]
            plots.plot_curve(axes, [result.views for result in curve], accuracies, style, method.value)
    plots.format_axes(axes, "Views", "Instance accuracy, %")
    plots.set_integer_x_ticks(axes)
    axes.legend(loc="lower right")


def plot_confusion_matrix(results: ClassificationResults, figure: Figure) -> None:
    """Plot the row-normalized confusion matrix, with class names and counts where they fit."""
    class_count = len(results.classes)
    side_inches = CONFUSION_CELL_INCHES * class_count + CONFUSION_MARGIN_INCHES
    side_inches = float(np.clip(side_inches, *CONFUSION_SIDE_RANGE_INCHES))
    figure.set_size_inches(side_inches, side_inches)
    counts = np.array(results.confusion_matrix)
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes = figure.subplots()
    axes.imshow(np.sqrt(fractions), cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="Predicted class", ylabel="True class")
    if class_count <= MAX_NAMED_CLASS_COUNT:
        names = [name[:MAX_CLASS_NAME_LENGTH] for name in results.classes]
        axes.set_xticks(range(class_count), names, rotation=90)
        axes.set_yticks(range(class_count), names)
    if class_count <= MAX_ANNOTATED_CLASS_COUNT:
        for row, column in np.argwhere(fractions):
            color = "white" if fractions[row, column] > DARK_CELL_FRACTION else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=color, fontsize="small")


def plot_retrieval(results: ClassificationResults, figure: Figure) -> None:
    """Plot the precision-recall curves with and without the learned metric."""
    figure.set_size_inches(RETRIEVAL_WIDTH_INCHES, plots.FIGURE_HEIGHT_INCHES)
    axes = figure.subplots()
    for (name, retrieval), color in zip(results.retrieval.items(), (plots.BLUE, plots.RED), strict=False):
        label = f"{name}: mAP {retrieval.mean_average_precision:.1f}"
        axes.plot(100 * RECALL_LEVELS, retrieval.precisions, color=color, label=label)
    plots.format_axes(axes, "Recall, %", "Precision, %")
    axes.set_ylim(0, 101)
    axes.legend(loc="lower left")


def plot_views(summaries: Sequence[AttentionSummary], figure: Figure, *, show_regions: bool) -> None:
    """Plot each object's views with their importance, or, with `show_regions`, with their matching regions."""
    max_view_count = max(len(summary.images) for summary in summaries)
    row_count = math.ceil(max_view_count / MAX_VIEW_COLUMN_COUNT)
    column_count = max(math.ceil(max_view_count / row_count), MIN_VIEW_COLUMN_COUNT)
    height, width = summaries[0].images.shape[1:3]
    row_height_inches = VIEW_ROW_WIDTH_INCHES / column_count * height / width + TITLE_HEIGHT_INCHES
    panel_height_inches = row_count * row_height_inches + TITLE_HEIGHT_INCHES
    figure.set_size_inches(plots.FIGURE_WIDTH_INCHES, len(summaries) * panel_height_inches)
    panels = figure.subfigures(len(summaries), squeeze=False)[:, 0]
    for summary, panel in zip(summaries, panels, strict=True):
        panel.suptitle(f"{summary.sample.label}: {summary.sample.name}", x=0.005, ha="left", fontsize="medium")
        view_axes = panel.subplots(row_count, column_count, squeeze=False).ravel()
        for axes in view_axes:
            axes.set_axis_off()
        for view_index, camera_id in enumerate(summary.sample.files):
            _draw_view(view_axes[view_index], summary, view_index, camera_id, show_regions)


def _draw_view(axes: Axes, summary: AttentionSummary, view_index: int, camera_id: str, show_regions: bool) -> None:
    axes.imshow(summary.images[view_index])
    is_reference = view_index == summary.reference_view_index
    title = camera_id[:MAX_CAMERA_ID_LENGTH]
    if not show_regions:
        title += f" {summary.importance[view_index]:.0%}"
    axes.set_title(title, fontsize="small", color=plots.BLUE if is_reference else plots.BLACK, pad=2)
    if show_regions and summary.region_boxes is not None:
        x, y, width, height = summary.region_boxes[view_index]
        color = plots.SKY_BLUE if is_reference else plots.ORANGE
        # imshow centers pixels on integer coordinates.
        axes.add_patch(Rectangle((x - 0.5, y - 0.5), width, height, fill=False, color=color, linewidth=2))
