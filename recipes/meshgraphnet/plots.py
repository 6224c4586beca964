"""Pictures of a rollout: the truth, the prediction and their difference."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.tri import Triangulation
from PIL import Image

from launcher import new_figure, progress, set_title

from .mesh import Floats
from .rollout import Rollout

PANEL_INCHES = 5.0
MOST_GIF_FRAMES = 150
GIF_MILLISECONDS = 60


def draw(rollout: Rollout, rows: int = 3) -> Figure:
    """Evenly spaced frames up to the last, one to a row."""
    last = len(rollout.velocity) - 1
    frames = np.unique(np.linspace(0, last, rows + 1).round().clip(min=1).astype(int)[1:])
    picture = _Picture(rollout, len(frames))
    for row, frame in enumerate(frames):
        picture.show(row, frame)
    return picture.figure


def write_gif(path: Path, rollout: Rollout) -> None:
    picture = _Picture(rollout, 1)
    canvas = FigureCanvasAgg(picture.figure)
    last = len(rollout.velocity) - 1
    frames = sorted({*range(0, last, -(-last // MOST_GIF_FRAMES)), last})

    def images() -> Iterator[Image.Image]:
        palette = None
        for frame in progress(frames, "Drawing"):
            picture.show(0, frame)
            canvas.draw()
            picture.figure.set_layout_engine("none")  # or the panels would shift with the titles
            image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
            palette = palette or image.quantize(method=Image.Quantize.MAXCOVERAGE)
            yield image.quantize(palette=palette, dither=Image.Dither.NONE)

    stream = images()
    next(stream).save(path, "GIF", save_all=True, append_images=stream, duration=GIF_MILLISECONDS, loop=0)


class _Picture:
    def __init__(self, rollout: Rollout, rows: int) -> None:
        self.rollout = rollout
        self.columns = ["Truth", "Prediction", "Error"] if len(rollout.truth) > 1 else ["Prediction"]
        width, height = np.ptp(rollout.mesh.points, axis=0)
        inches = PANEL_INCHES * (1 if len(self.columns) > 1 else 1.8)
        size = (inches * len(self.columns), rows * (min(inches * height / width, 3.5) + 0.35) + 0.75)
        self.figure = new_figure(*size, dpi=90)
        self.axes = self.figure.subplots(rows, len(self.columns), squeeze=False)
        triangles = Triangulation(rollout.mesh.points[:, 0], rollout.mesh.points[:, 1], rollout.mesh.cells)
        top = float(np.linalg.norm(rollout.truth, axis=-1).max()) or 1
        self.images = np.empty(self.axes.shape, object)
        for (row, column), axes in np.ndenumerate(self.axes):
            colours, limit = ("magma", top / 2) if self.columns[column] == "Error" else ("viridis", top)
            blank = np.zeros(len(rollout.mesh.points))
            self.images[row, column] = axes.tripcolor(
                triangles, blank, shading="gouraud", cmap=colours, clim=(0, limit)
            )
            axes.set(aspect="equal", xticks=[], yticks=[])
            axes.margins(0)
        for column, name in enumerate(self.columns):
            label = "size of the velocity error" if name == "Error" else "speed"
            self.figure.colorbar(
                self.images[0, column], ax=self.axes[:, column], location="bottom", label=label, shrink=0.7, aspect=40
            )

    def show(self, row: int, frame: int) -> None:
        predicted, is_known = self.rollout.velocity[frame], frame < len(self.rollout.truth)
        truth = self.rollout.truth[frame] if is_known else predicted
        fields: dict[str, Floats] = {"Truth": truth, "Prediction": predicted, "Error": predicted - truth}
        for column, name in enumerate(self.columns):
            is_shown = is_known or name == "Prediction"
            self.images[row, column].set(array=np.hypot(*fields[name].T), visible=is_shown)
            title = f"{name}, step {frame}" if is_shown else f"No truth after step {len(self.rollout.truth) - 1}"
            set_title(self.axes[row, column], title)
