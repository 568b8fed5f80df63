"""The plots of the click commands."""

from collections.abc import Mapping, Sequence
from functools import partial

from experiments.clicks.models import ClickModelMetrics
from experiments.console.figures import COLORS, GRAY, MARKERS, STYLE, create_axes, render_png
from experiments.extras import import_extra

type LearningCurve = Mapping[str, Sequence[float]]  # "impressions", "test_ndcg" and "seen_ndcg"


def plot_examination(models: Mapping[str, ClickModelMetrics], rctr: ClickModelMetrics) -> bytes:
    """Return a PNG of each model's examination by rank, with the click rate for reference."""
    with import_extra("matplotlib", "plot").rc_context(STYLE):
        axes = create_axes("Examination by rank", "rank", "relative to the first rank")
        axes.plot(rctr.ranks, rctr.examination, "--", color=GRAY, label="click rate")
        for color, marker, (name, item) in zip(COLORS, MARKERS, models.items(), strict=False):
            axes.plot(item.ranks, item.examination, color=color, marker=marker, ms=4, label=name)
        axes.set_ylim(0)
        axes.locator_params("x", integer=True)
        axes.legend()
        return render_png(axes.figure)


def plot_learning_curves(curves: Mapping[str, LearningCurve], title: str) -> bytes:
    """Return a PNG of each algorithm's NDCG@10 by the number of impressions."""
    with import_extra("matplotlib", "plot").rc_context(STYLE):
        axes = create_axes(title, "impressions", "NDCG@10")
        for color, (name, curve) in zip(COLORS, curves.items(), strict=False):
            plot = partial(axes.plot, curve["impressions"], color=color, markersize=3)
            plot(curve["test_ndcg"], ".-", label=f"{name}: test")
            plot(curve["seen_ndcg"], ".:", label=f"{name}: online")
        if len({curve["impressions"][-1] for curve in curves.values()}) > 1:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:,.0f}")  # The default formatter writes TeX.
            axes.xaxis.set_minor_formatter("")
        axes.legend(loc="lower right")
        return render_png(axes.figure)
