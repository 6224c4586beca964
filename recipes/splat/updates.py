"""The two ways in which the learned optimizer reads a step's evidence, and turns its outputs into a change."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from launcher import tensor_like

from .cameras import NEAR, Camera
from .evidence import AREA, HOLE, MISFIT, PHOTO, RESIDUAL, Evidence
from .fitting import Memory
from .gaussians import COLOUR, MEAN, OPACITY, ROTATION, SCALE, SHEEN, axes, columns, pixel_sizes, turns
from .harmonics import C0

TINY_AREA = 1e-2  # in pixels; keeps rounding noise in a gradient from being normalised into a full step


class Reading(NamedTuple):
    inputs: Tensor  # (count, inputs)
    memory: Memory
    change: Callable[[Tensor], Tensor]  # from the head's (count, outputs) to (count, columns)


def _averaged(memory: Memory, name: str, value: Tensor, forget: float, visits: Tensor) -> Tensor:
    """A moving average with Adam's correction, which here follows each Gaussian's own number of steps."""
    return memory.get(name, value).lerp(value, forget / (1 - (1 - forget) ** visits))


class Reference:
    """The parameters and their Adam-normalised gradient go in. A direction and a magnitude come out."""

    uses_maps = False
    LARGEST_STEP = 2.0

    def __init__(self, degree: int) -> None:
        self.inputs, self.outputs = 2 * columns(degree), columns(degree) + 1

    def read(self, gaussians: Tensor, evidence: Evidence, memory: Memory, step: int) -> Reading:
        first = _averaged(memory, "first", evidence.gradient, 0.1, memory["visits"])
        second = _averaged(memory, "second", evidence.gradient.square(), 0.001, memory["visits"])
        units = torch.ones_like(gaussians)
        units[:, MEAN] = gaussians[:, SCALE].mean(1, keepdim=True).exp()

        def change(outputs: Tensor) -> Tensor:
            direction, magnitude = outputs[:, :-1], self.LARGEST_STEP * outputs[:, -1:].sigmoid()
            return units * magnitude * direction * (1 + direction.square().sum(1, keepdim=True)).rsqrt()

        inputs = torch.cat([gaussians.asinh(), first / (second.sqrt() + 1e-3 * TINY_AREA)], 1)
        return Reading(inputs, {"first": first, "second": second}, change)


class Frame:
    """Each Gaussian's 13 coordinates of its own: along its axes in units of its size, about them, then its scales,
    its opacity and its colour. Higher harmonics follow unchanged."""

    OWN = 13
    SIGNLESS = 6  # an axis may as well point the other way, so the first six have no true sign

    def __init__(self, gaussians: Tensor, cameras: list[Camera]) -> None:
        self.axes, self.turns, self.pixel = axes(gaussians), turns(gaussians), pixel_sizes(gaussians, cameras)
        self.size = gaussians[:, SCALE].exp().hypot(self.pixel)
        rays = gaussians[:, None, MEAN] - tensor_like(gaussians, np.stack([camera.position for camera in cameras]))
        self.sight = self.along_axes(torch.nn.functional.normalize(rays.mean(1), dim=1))
        self.distance = rays.norm(dim=2).amin(1, keepdim=True).clamp(min=NEAR)  # to the nearest camera

    # These multiply and sum, since autocast would round a matrix product.

    def along_axes(self, vectors: Tensor) -> Tensor:
        return (self.axes * vectors[:, None]).sum(2)

    def own_gradient(self, gradient: Tensor) -> Tensor:
        moves, angles = self.along_axes(gradient[:, MEAN]), (self.turns * gradient[:, None, ROTATION]).sum(2)
        return torch.cat([moves * self.size, angles, gradient[:, SCALE], gradient[:, OPACITY.start :]], 1)

    def change(self, steps: Tensor) -> Tensor:
        """From own coordinates to the Gaussians' columns."""
        moves, angles, scales, rest = steps.tensor_split([3, 6, 9], 1)
        moves, angles = ((moves * self.size)[:, :, None] * self.axes).sum(1), (angles[:, :, None] * self.turns).sum(1)
        return torch.cat([moves, scales, angles, rest], 1)


class Clues(NamedTuple):
    """Inputs that are about 1 in size, and the directions (count, 13) that they suggest."""

    inputs: list[Tensor]
    directions: list[Tensor]


class Gains:
    """Gains on five directions in each Gaussian's own frame, which start as an Adam-like step.

    No input depends on the scene's units or its number of Gaussians, and sizes are in pixels. That is what lets small
    procedural scenes stand in for photos.
    """

    uses_maps = True
    RATES = (0.3,) * 9 + (0.8,) + (0.25,) * 3  # of the own coordinates
    SHEEN_RATE = 0.02  # all higher harmonics share one gain and one decay
    AT_FIRST = (0.4, 0.6, 0.0, 0.0, 0.0)  # the gains on the directions before any training
    LARGEST_STEP = 8.0  # in rates
    TIME_SCALES = (1, 3, 9, 27, 81)  # of inputs that level off, so that no number of steps is out of range

    inputs = 4 * Frame.OWN + 34 + len(TIME_SCALES)  # from the gradient, the surroundings and the step
    outputs = (len(AT_FIRST) + 1) * Frame.OWN + 2

    def read(self, gaussians: Tensor, evidence: Evidence, memory: Memory, step: int) -> Reading:
        frame, own, visits = Frame(gaussians, evidence.cameras), Frame.OWN, memory["visits"]
        downhill, area = -frame.own_gradient(evidence.gradient), evidence.sums[:, AREA] + TINY_AREA
        averages = {
            "first": _averaged(memory, "first", downhill, 0.25, visits),
            "second": _averaged(memory, "second", downhill.square(), 0.1, visits),
            "area": _averaged(memory, "area", area, 0.1, visits),
        }
        spread = averages["second"].sqrt() + 1e-3 * averages["area"]
        now, before = downhill / spread, memory.get("first", downhill) / spread
        slope = _slope(now[:, :own], before[:, :own], downhill[:, :own] / area, spread[:, :own] / averages["area"])
        setting = _surroundings(gaussians, frame, evidence.sums, memory | averages, now[:, :3])
        clock = tensor_like(gaussians, [math.exp(-step / scale) for scale in self.TIME_SCALES])
        directions = torch.stack(slope.directions + setting.directions, 1)

        def change(outputs: Tensor) -> Tensor:
            gains, magnitudes, sheen_gain, sheen_decay = outputs.split([len(self.AT_FIRST) * own, own, 1, 1], 1)
            gains = gains.unflatten(1, (-1, own)) + tensor_like(outputs, self.AT_FIRST)[:, None]
            steps = (gains * directions).sum(1) * magnitudes.clamp(max=4).exp()
            steps = self.LARGEST_STEP * (steps / self.LARGEST_STEP).tanh() * tensor_like(outputs, self.RATES)
            sheen = self.SHEEN_RATE * sheen_gain.sigmoid() * (now + before)[:, own:]
            sheen = sheen - (sheen_decay - 4).sigmoid() * gaussians[:, SHEEN]
            return frame.change(torch.cat([steps, sheen], 1) * (1 + step / 4) ** -0.5)

        inputs = torch.cat([*slope.inputs, *setting.inputs, clock.expand(len(gaussians), -1)], 1)
        return Reading(inputs, averages, change)


def _slope(now: Tensor, before: Tensor, per_pixel: Tensor, usual_per_pixel: Tensor) -> Clues:
    """From this step's normalised gradient, the earlier steps', and the gradient for each pixel that is painted."""
    steepness, signless = (10 * per_pixel).asinh(), Frame.SIGNLESS
    inputs = [part[:, :signless] for part in (now.abs(), (now * before).tanh(), steepness.abs())]
    inputs += [part[:, signless:] for part in (now, before, steepness)]
    return Clues([*inputs, 0.5 * usual_per_pixel.log() + 1.5], [now, before, steepness])


def _surroundings(gaussians: Tensor, frame: Frame, sums: Tensor, memory: Memory, push: Tensor) -> Clues:
    """From the pixels that a Gaussian paints, its shape and its neighbours. `push` is its mean's direction downhill."""
    area, colour = sums[:, AREA] + TINY_AREA, gaussians[:, COLOUR] * C0 + 0.5
    painted = sums / area
    residual, contrast = (20 * painted[:, RESIDUAL]).asinh(), 4 * (painted[:, PHOTO] - colour * painted[:, AREA])
    differences = gaussians[memory["neighbours"], : COLOUR.stop] - gaussians[:, None, : COLOUR.stop]
    gap, around = differences[..., MEAN].norm(dim=2).mean(1, keepdim=True), differences.mean(1)
    inward = (frame.along_axes(around[:, MEAN]) / frame.size).tanh()
    widths = (gaussians[:, SCALE] - frame.pixel.log()).clamp(-3, 4)
    inputs = [
        residual,
        contrast,
        2 * colour - 1,
        0.3 * gaussians[:, OPACITY],
        around[:, COLOUR].tanh(),
        (10 * painted[:, MISFIT] + 0.1).log(),
        (10 * painted[:, HOLE]).asinh(),
        0.3 * memory["area"].log().clamp(max=6),
        0.5 * (area / memory["area"]).log(),
        1 / memory["visits"],
        0.5 * widths,
        widths - widths.mean(1, keepdim=True),
        frame.sight.square(),
        inward * push,
        (gap / frame.size.mean(1, keepdim=True)).asinh(),
        0.3 * around[:, OPACITY],
        frame.distance.log().clamp(max=2),
        (5 * frame.size.amax(1, keepdim=True) / frame.distance).asinh(),  # large for fog in front of a camera
    ]
    no_turn, in_depth = torch.zeros_like(inward), frame.sight * (frame.sight * push).sum(1, keepdim=True)
    growth = gaussians.new_ones(len(gaussians), 4)  # of the scales and the opacity
    likeness = torch.cat([around[:, SCALE], around[:, OPACITY]], 1).tanh()
    directions = [[inward, no_turn, growth, residual], [in_depth, no_turn, likeness, contrast]]
    return Clues(inputs, [torch.cat(parts, 1) for parts in directions])
