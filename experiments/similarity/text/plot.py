"""The learning curves of the text experiment."""

import numpy as np

from experiments.console.figures import COLORS, GRAY, MARKERS, STYLE, create_axes, render_png
from experiments.extras import import_extra
from experiments.storage.model_file import Json


def plot_learning_curves(report: Json) -> bytes:
    """Return a PNG of each loss's dev AUC and Recall@10 by epoch, with the best epoch circled."""
    trained_results = [result for result in report["results"] if "history" in result]
    protocol, baseline = report["settings"]["negatives"], report["results"][-1]
    title = (
        f"Duplicate questions, {'real labels' if protocol == 'labelled' else 'random negatives'}"
    )
    title += " (synthetic data)" if report["data"]["synthetic"] else ""
    with import_extra("matplotlib", "similarity").rc_context(STYLE):
        axes = create_axes(title, "epoch (the best is circled)", "dev metric")
        for result, color, marker in zip(trained_results, COLORS, MARKERS, strict=False):
            for name, line_style in (("dev AUC", "-"), ("dev Recall@10", ":")):
                points = [(entry["epoch"], entry["figures"][name]) for entry in result["history"]]
                label = f"{result['method']}, {name.removeprefix('dev ')}"
                axes.plot(*np.transpose(points), marker + line_style, c=color, ms=4, label=label)
                axes.plot(*points[result["best_epoch"] - 1], "o", c=color, ms=11, mfc="none")
        label = f"{baseline['method']}, AUC"
        axes.axhline(baseline[protocol]["dev_auc"], c=GRAY, ls="--", label=label)
        axes.locator_params("x", integer=True, min_n_ticks=1)
        axes.figure.legend(loc="outside right center")
        return render_png(axes.figure)
