"""The two ways in which the learned optimizer reads a step's evidence, and turns its outputs into a change."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .cameras import NEAR
from .evidence import AREA, HOLE, MISFIT, PHOTO, RESIDUAL, Evidence
from .fitting import Memory
from .gaussians import COLOUR, MEAN, OPACITY, SCALE, SHEEN, axes, columns, pixel_sizes, turns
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


class Gains:
    """Gains on several directions, which start as an Adam-like step.

    No input depends on the scene's units, its orientation or its number of Gaussians, which is what lets small
    procedural scenes stand in for photos. Each Gaussian moves in 13 coordinates of its own: along its three axes in
    units of its size, about them, then its scales, its opacity and its colour. All higher harmonics share two gains.
    """

    uses_maps = True
    OWN, SIGNED, DIRECTIONS = 13, 6, 5  # an axis may as well point the other way, so the first six have no true sign
    RATES = (0.3,) * 3 + (0.3,) * 3 + (0.3,) * 3 + (0.8,) + (0.25,) * 3
    SHEEN_RATE = 0.02
    AT_FIRST = (0.4, 0.6, 0.0, 0.0, 0.0)  # the gains on the directions before any training
    LARGEST_STEP = 8.0  # in rates
    TIME_SCALES = (1, 3, 9, 27, 81)  # of inputs that level off, so that no number of steps is out of range

    def __init__(self, degree: int) -> None:
        self.inputs = 4 * self.OWN + 34 + len(self.TIME_SCALES)
        self.outputs = (self.DIRECTIONS + 1) * self.OWN + 2

    def read(self, gaussians: Tensor, evidence: Evidence, memory: Memory, step: int) -> Reading:
        own, signed, visits = self.OWN, self.SIGNED, memory["visits"]
        pixel, frame, turn = pixel_sizes(gaussians, evidence.cameras), axes(gaussians), turns(gaussians)
        size = gaussians[:, SCALE].exp().hypot(pixel)
        raw = evidence.gradient
        downhill = -torch.cat(
            [_along(frame, raw[:, MEAN]) * size, _along(turn, raw[:, 6:10]), raw[:, SCALE], raw[:, OPACITY.start :]], 1
        )
        area = evidence.sums[:, AREA] + TINY_AREA
        usual_area = _averaged(memory, "area", area, 0.1, visits)
        second = _averaged(memory, "second", downhill.square(), 0.1, visits)
        spread = second.sqrt() + 1e-3 * usual_area
        now, before = downhill / spread, memory.get("first", downhill) / spread
        steep = (downhill[:, :own] * (10 / area)).asinh()

        seen, colour = evidence.sums / area, gaussians[:, COLOUR] * C0 + 0.5
        residual, contrast = (20 * seen[:, RESIDUAL]).asinh(), 4 * (seen[:, PHOTO] - colour * seen[:, AREA])
        around = gaussians[memory["neighbours"], : COLOUR.stop] - gaussians[:, None, : COLOUR.stop]
        gap, around = around[..., MEAN].norm(dim=2).mean(1, keepdim=True), around.mean(1)
        inward = (_along(frame, around[:, MEAN]) / size).tanh()
        rays = gaussians[:, None, MEAN] - gaussians.new_tensor(np.stack([one.position for one in evidence.cameras]))
        sight = _along(frame, torch.nn.functional.normalize(rays.mean(1), dim=1))
        nearest = rays.norm(dim=2).amin(1, keepdim=True).clamp(min=NEAR)

        widths = (gaussians[:, SCALE] - pixel.log()).clamp(-3, 4)
        inputs = [
            *(now[:, :signed].abs(), (now * before)[:, :signed].tanh(), steep[:, :signed].abs()),
            *(now[:, signed:own], before[:, signed:own], steep[:, signed:own]),
            0.5 * (spread[:, :own] / usual_area).log() + 1.5,
            *(residual, contrast, 2 * colour - 1, 0.3 * gaussians[:, OPACITY], around[:, COLOUR].tanh()),
            *((10 * seen[:, MISFIT] + 0.1).log(), (10 * seen[:, HOLE]).asinh()),
            *(0.3 * usual_area.log().clamp(max=6), 0.5 * (area / usual_area).log(), 1 / visits),
            *(0.5 * widths, widths - widths.mean(1, keepdim=True), sight.square(), inward * now[:, :3]),
            *((gap / size.mean(1, keepdim=True)).asinh(), 0.3 * around[:, OPACITY]),
            *(nearest.log().clamp(max=2), (5 * size.amax(1, keepdim=True) / nearest).asinh()),
            gaussians.new_tensor([math.exp(-step / scale) for scale in self.TIME_SCALES]).expand(len(gaussians), -1),
        ]
        ones, zeros = torch.ones_like(inward), torch.zeros_like(inward)
        free = torch.cat([inward, zeros, ones, ones[:, :1], residual], 1)
        others = torch.cat(
            [
                sight * (sight * now[:, :3]).sum(1, keepdim=True),
                zeros,
                around[:, SCALE].tanh(),
                around[:, OPACITY].tanh(),
                contrast,
            ],
            1,
        )
        directions = torch.stack([now[:, :own], before[:, :own], steep, free, others], 1)
        pace = (1 + step / 4) ** -0.5

        def change(outputs: Tensor) -> Tensor:
            gains, magnitudes, sheen = outputs.split([self.DIRECTIONS * own, own, 2], 1)
            gains = gains.unflatten(1, (-1, own)) + outputs.new_tensor(self.AT_FIRST)[:, None]
            steps = (gains * directions).sum(1) * magnitudes.clamp(max=4).exp()
            steps = (steps / self.LARGEST_STEP).tanh() * outputs.new_tensor(self.RATES) * (self.LARGEST_STEP * pace)
            moves, angles, scales, rest = steps.split([3, 3, 3, 4], 1)
            shines = (now + before)[:, own:] * (self.SHEEN_RATE * sheen[:, :1].sigmoid())
            shines = shines - gaussians[:, SHEEN] * (sheen[:, 1:] - 4).sigmoid()
            moves, angles = ((moves * size)[:, :, None] * frame).sum(1), (angles[:, :, None] * turn).sum(1)
            return torch.cat([moves, scales, angles, rest, pace * shines], 1)

        first = _averaged(memory, "first", downhill, 0.25, visits)
        return Reading(torch.cat(inputs, 1), {"first": first, "second": second, "area": usual_area}, change)


def _along(rows: Tensor, vectors: Tensor) -> Tensor:
    """(count, rows, n) times (count, n), in a way that autocast leaves in fp32."""
    return (rows * vectors[:, None]).sum(2)
