"""Charts as PNG files. They leave matplotlib's global state alone, and show names as plain text."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pydet.errors import printable
from pydet.files import replacing

_LONGEST_LABEL = 40


@contextmanager
def chart(path: Path, panels: int = 1) -> Iterator[list[Axes]]:
    """Gives axes to draw on, and then saves them."""
    with rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(5.5 * panels, 4.2), layout="constrained")
        all_axes = list(figure.subplots(1, panels, squeeze=False)[0])
        yield all_axes
        for axes in all_axes:
            axes.grid(alpha=0.3)
            if axes.get_yscale() == "log":  # Its own labels are mathematics.
                axes.yaxis.set_major_formatter("{x:g}")
                axes.yaxis.set_minor_formatter("")
        with replacing(path) as partial:
            figure.savefig(partial, format="png", dpi=120)


def add_legend(axes: Axes, labels: Sequence[str]) -> None:
    """One label for each line. The space keeps matplotlib from hiding one that starts with an underscore."""
    if labels:
        axes.legend(
            axes.lines, [f" {printable(label)[-_LONGEST_LABEL:]}" for label in labels], fontsize="small"
        )
