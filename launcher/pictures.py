"""The style of every picture. No window or global setting of Matplotlib's is involved."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure


def new_figure(width: float, height: float, dpi: float = 110) -> Figure:
    """In inches."""
    return Figure((width, height), dpi=dpi, layout="constrained")


def set_title(axes: Axes, text: str, **style: Any) -> None:
    """For a user's names, in which a `$` starts no formula and a file name may be in no encoding."""
    axes.set_title(text.encode(errors="replace").decode(), parse_math=False, **{"fontsize": 10, **style})
