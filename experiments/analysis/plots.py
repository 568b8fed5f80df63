"""The report's plots. They need the extra `plot`, and a result that has a comparison."""

import re
from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from experiments.analysis.report_tables import average_gradient_mass
from experiments.analysis.significance import compute_mean
from experiments.console.figures import COLORS, GRAY, MARKERS, STYLE, create_axes, render_png
from experiments.extras import import_extra
from experiments.harness.results import ExperimentResult
from experiments.harness.runs import AlgorithmResult, Run

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LINE_STYLES = ("-", "--", "-.", ":")
MAX_PLOTTED_PAIRS = 3  # With more pairs, only those with the best algorithm are plotted.

type Section = Literal["means", "pairs", "gradients", "training"]


class Plot(NamedTuple):
    """A rendered plot.

    Attributes:
        section: The section of the report that shows it.
        file_name: Its relative path in the output directory.
        description: Its alternative text.
        png: The image.
    """

    section: Section
    file_name: str
    description: str
    png: bytes


def render_plots(result: ExperimentResult) -> list[Plot]:
    """Render the report's plots in order, with file names that differ on any file system."""
    plots: dict[str, Plot] = {}
    with import_extra("matplotlib", "plot").rc_context(STYLE):
        for section, stem, description, axes in _iter_plots(result):
            file_name = _create_file_name(stem)
            if file_name.lower() in plots:
                file_name = _create_file_name(stem, f"-{len(plots)}")
            plots[file_name.lower()] = Plot(
                section, file_name, description, render_png(axes.figure)
            )
    return list(plots.values())


def list_file_names(algorithms: Sequence[str]) -> list[str]:
    """Return the plot file names for `algorithms` that are known before training."""
    stems = ["means", "cutoffs", "gradients"]
    stems += [f"wins-{first}-{second}" for first, second in permutations(algorithms, 2)]
    stems += [stem for algo in algorithms for stem in (f"curves-{algo}", f"training-{algo}-loss")]
    return list(map(_create_file_name, stems))


def draw_means(axes: Axes, result: ExperimentResult) -> None:
    """Draw the mean and the interval of each algorithm and baseline on `axes`."""
    assert result.comparison
    means, intervals = result.comparison.means, result.comparison.intervals
    for index, (name, mean) in enumerate(means.items()):
        color = _get_color(index) if index < len(result.results) else GRAY
        axes.plot(intervals[name], [index, index], color=color, linewidth=2)
        axes.plot(mean, index, "o", color=color)
        axes.annotate(
            f"{mean:.3f}", (mean, index), (0, 5), textcoords="offset points", ha="center", size=8
        )
    axes.set_yticks(range(len(means)), list(means))
    axes.set_ylim(len(means) - 0.5, -0.7)
    axes.margins(x=0.08)


def draw_gradient_mass(axes: Axes, result: ExperimentResult) -> None:
    """Draw each measured algorithm's cumulative gradient mass by rank on `axes`."""
    for algo, mass in average_gradient_mass(result).items():
        index, ranks = result.algorithms.index(algo), range(1, len(mass["by_rank"]) + 1)
        line_style = LINE_STYLES[index % len(LINE_STYLES)]
        axes.plot(ranks, mass["by_rank"], line_style, color=_get_color(index), label=algo)
    axes.set(xscale="log", xlabel="rank r", ylim=(0, 1.02))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(which="minor", labelbottom=False)


def _iter_plots(result: ExperimentResult) -> Iterator[tuple[Section, str, str, Axes]]:
    """Yield each plot's section, file stem, description and axes."""
    assert result.comparison
    metric, pairs = result.metric, result.comparison.pairs
    yield "means", "means", f"Each ranker's mean {metric} and interval", _plot_means(result)
    if len(cutoffs := _find_cutoffs(result)) > 1:
        yield "means", "cutoffs", "The metric at each cutoff k", _plot_cutoffs(result, cutoffs)
    for pair in pairs:
        if len(pairs) <= MAX_PLOTTED_PAIRS or pair.first == pairs[0].first:
            axes = _plot_differences(result[pair.first], result[pair.second])
            description = f"{pair.first} minus {pair.second}, for each test query"
            yield "pairs", f"wins-{pair.first}-{pair.second}", description, axes
    if measured := list(average_gradient_mass(result)):
        title = "Gradient mass by rank"
        axes = _create_axes_for_legend(title, "", "fraction on ranks 1 to r", measured)
        draw_gradient_mass(axes, result)
        _add_legend(axes, measured)
        yield "gradients", "gradients", title, axes
    runs_by_algo = {algorithm.algo: algorithm.first_seed_runs for algorithm in result.results}
    vali_values = [x for runs in runs_by_algo.values() for run in runs for x in run.vali_curve]
    for algo, runs in runs_by_algo.items():
        if curves := {run: run.vali_curve for run in runs if run.vali_curve}:
            axes = _plot_curves(f"{algo}: validation", f"validation {metric}", curves)
            # All validation plots have the same y range.
            axes.update_datalim([(1, min(vali_values)), (1, max(vali_values))])
            yield "training", f"curves-{algo}", f"Validation curves of {algo}", axes
        for name in ("loss", *runs[0].curves):
            if curves := {run: curve for run in runs if (curve := _get_curve(run, name))}:
                axes = _plot_curves(f"{algo}: training", name.replace("_", " "), curves)
                description = f"Training curves of {algo}: {name}"
                yield "training", f"training-{algo}-{name}", description, axes


def _plot_means(result: ExperimentResult) -> Axes:
    assert result.comparison
    title = "Mean with 95% interval" + (" (synthetic data)" if result.data["synthetic"] else "")
    height = max(3.2, 0.9 + 0.28 * len(result.comparison.means))
    axes = create_axes(title, f"test {result.metric}", "", height)
    draw_means(axes, result)
    return axes


def _find_cutoffs(result: ExperimentResult) -> list[int]:
    """Return the consecutive k for which all algorithms have the primary metric "NAME@k"."""
    pattern = re.escape(result.metric.partition("@")[0]) + r"@(\d+)"
    names = set.intersection(*(set(algorithm.folds[0].metrics) for algorithm in result.results))
    cutoffs = {int(match[1]) for name in names if (match := re.fullmatch(pattern, name))}
    return sorted(k for k in cutoffs if k == 1 or k - 1 in cutoffs)


def _plot_cutoffs(result: ExperimentResult, cutoffs: list[int]) -> Axes:
    name, labels = result.metric.partition("@")[0], result.algorithms
    axes = _create_axes_for_legend(f"{name} at each cutoff", "k", f"test {name}@k", labels)
    for index, algorithm in enumerate(result.results):
        means = [compute_mean(algorithm.per_query(f"{name}@{k}")) for k in cutoffs]
        marker, color = MARKERS[index % len(MARKERS)], _get_color(index)
        axes.plot(cutoffs, means, marker=marker, markersize=4, color=color, label=algorithm.algo)
    axes.set_xticks(cutoffs)
    _add_legend(axes, labels)
    return axes


def _plot_differences(first: AlgorithmResult, second: AlgorithmResult) -> Axes:
    differences = np.concatenate(first.per_query()) - np.concatenate(second.per_query())
    differences = np.sort(differences)[::-1]
    x_label, y_label = "test queries, sorted by the difference", f"difference in {first.metric}"
    axes = create_axes(f"{first.algo} minus {second.algo}", x_label, y_label)
    for sign, algorithm, color in ((1, first, COLORS[0]), (-1, second, COLORS[1])):
        is_win = differences.round(12) * sign > 0
        label = f"{algorithm.algo} is better on {is_win.sum()}"
        axes.stairs(np.where(is_win, differences, 0), fill=True, color=color, label=label)
    axes.axhline(0, color=GRAY, linewidth=0.6)
    axes.legend(loc="upper right")
    return axes


def _get_curve(run: Run, name: str) -> list[float]:
    return run.train_loss if name == "loss" else run.curves.get(name, [])


def _plot_curves(title: str, y_label: str, curves: dict[Run, list[float]]) -> Axes:
    """Plot one curve for each fold, with a marker at its best epoch."""
    labels = [f"fold {run.fold}" for run in curves]
    axes = _create_axes_for_legend(title, "epoch", y_label, labels)
    for index, (run, curve) in enumerate(curves.items()):
        color, best_epoch = _get_color(index), min(run.best_epoch, len(curve))
        axes.plot(range(1, len(curve) + 1), curve, color=color, linewidth=1.2, label=labels[index])
        axes.plot(best_epoch, curve[best_epoch - 1], "o", color=color, markeredgecolor="white")
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    _add_legend(axes, labels)
    return axes


def _create_axes_for_legend(title: str, x_label: str, y_label: str, labels: list[str]) -> Axes:
    """Return axes in a figure with additional height for a legend of `labels`."""
    row_count = -(-len(labels) // _count_legend_columns(labels))
    return create_axes(title, x_label, y_label, 3 + 0.2 * row_count)


def _add_legend(axes: Axes, labels: list[str]) -> None:
    column_count = _count_legend_columns(labels)
    axes.figure.legend(
        loc="outside lower center", ncols=column_count, columnspacing=1, handlelength=1.4
    )


def _count_legend_columns(labels: list[str]) -> int:
    """A figure is about 65 characters wide, and a legend entry takes 7 more than its label."""
    return max(1, 65 // (max(map(len, labels)) + 7))


def _get_color(index: int) -> str:
    return COLORS[index % len(COLORS)]


def _create_file_name(stem: str, suffix: str = "") -> str:
    return f"figures/{re.sub(r'[^\w+]+', '-', stem).strip('-')[:80]}{suffix}.png"
