"""Pictures of tours."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from launcher import new_figure, set_title

from .distances import Tour
from .instance import Instance

MOST_PANELS = 6


def draw_tours(instances: Sequence[Instance], tours: Sequence[Tour]) -> Figure:
    count = min(len(tours), MOST_PANELS)
    columns, side = min(count, 3), 7 if count == 1 else 4
    figure = new_figure(side * columns, side * math.ceil(count / columns))
    for index, tour in enumerate(tours[:count]):
        instance, axes = instances[index], figure.add_subplot(math.ceil(count / columns), columns, index + 1)
        points = instance.points if instance.display is None else instance.display
        x, y = (instance.metric.values if instance.is_planar else points)[np.append(tour, tour[0])].T
        weight = min(1, (100 / len(tour)) ** 0.3)
        axes.plot(x, y, "-o", color="tab:blue", linewidth=1.3 * weight, markersize=4 * weight, mfc="black", mew=0)
        axes.plot(x[0], y[0], "s", color="tab:red")
        set_title(axes, f"{instance.name}\n{len(tour):,} cities, length {instance.length(tour):,.10g}")
        axes.set_aspect("equal", adjustable="datalim")
        if not instance.is_planar:  # a map or an embedding, whose units mean nothing
            axes.set(xticks=[], yticks=[])
    return figure
