"""The style of every plot."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from experiments.errors import InputError
from experiments.extras import import_extra
from experiments.storage.outputs import validate_output_path

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The Okabe-Ito palette is colorblind-safe. Markers distinguish series in grayscale.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "osD^vP*X"
GRAY = "#777777"
STYLE: Any = {
    "text.parse_math": False,  # Dollar signs in user-supplied names are literal.
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 11,
    "axes.titlelocation": "left",
    "legend.frameon": False,
    "legend.fontsize": 9,
}


def create_axes(title: str, x_label: str, y_label: str, height: float = 3.2) -> Axes:
    """Return the axes of a new figure, `height` inches high, without using pyplot's state."""
    figure = import_extra("matplotlib.figure", "plot").Figure((5.2, height), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    figure.suptitle(title, x=0.02, ha="left", fontsize=11)
    return axes


def validate_plot_path(path: str, kind: str, inputs: Iterable[object], force: bool) -> None:
    """Raise before any work if a PNG plot cannot go to `path`; see `validate_output_path`."""
    if Path(path).suffix.lower() != ".png":
        raise InputError(f"{path}: the plot is a PNG, so its name must end in .png")
    import_extra("matplotlib", "plot")
    validate_output_path(path, kind, inputs=inputs, force=force)


def render_png(figure: Any) -> bytes:
    """Return a Matplotlib figure as PNG bytes."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=170)
    return buffer.getvalue()
