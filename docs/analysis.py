"""Regenerates the tables and images of analysis.md: python docs/analysis.py DATA_DIR..."""

import sys
from pathlib import Path

from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import hw3
from experiments.analysis import plots
from experiments.analysis.report_tables import create_gradient_table
from experiments.console.figures import STYLE

IMAGE_DIRECTORY = Path(__file__).parent / "images"


def create_panels(count: int) -> tuple[Figure, list[Axes]]:
    """Return a figure with one row of `count` axes."""
    figure = plt.figure(figsize=(9, 2.9), layout="constrained")
    return figure, list(figure.subplots(1, count, sharey=True, squeeze=False)[0])


def main(data_directories: list[str]) -> None:
    plt.rcParams.update(STYLE)
    mean_figure, mean_panels = create_panels(len(data_directories))
    gradient_figure, gradient_panels = create_panels(len(data_directories))
    panels = zip(data_directories, mean_panels, gradient_panels, strict=True)
    for data, mean_axes, gradient_axes in panels:
        name = Path(data).name
        # The gradient mass is measured only with `out`.
        result = hw3.cross_validate(data, "all", seeds=5, out=Path("runs", name))
        plots.draw_means(mean_axes, result)
        mean_axes.set(title=f"{name}: {result.data['test_queries']} queries", xlabel="test NDCG@10")
        plots.draw_gradient_mass(gradient_axes, result)
        gradient_axes.set(title=name)
        for table in (*result.create_comparison_tables(), create_gradient_table(result)):
            print(table.to_markdown())
    gradient_panels[0].set_ylabel("gradient mass, ranks 1 to r")
    gradient_panels[0].legend(loc="lower right")
    mean_figure.savefig(IMAGE_DIRECTORY / "comparison.png", dpi=110)
    gradient_figure.savefig(IMAGE_DIRECTORY / "gradients.png", dpi=110)


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
