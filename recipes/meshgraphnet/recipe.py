"""MeshGraphNet learns flow past obstacles on triangle meshes, and rolls it out."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from launcher import Draw, Draws, Loss, Mean, Recipe, UserError, digest, log, progress, summed

from . import metrics, sampling
from .augmentation import Symmetry, between_frames, perturb
from .config import FlowConfig, FlowDataConfig
from .data import Splits
from .graph import Geometry, Graph, join
from .model import MeshGraphNet
from .trajectory import Trajectory

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EXAMPLES_FOR_STATISTICS = 400
TRAJECTORIES_FOR_SCALES = 64
CACHED_GEOMETRIES = 128  # bounds the memory, whatever the size of the dataset


class Example(NamedTuple):
    graph: Graph
    target: Tensor  # (nodes, 2 or 3): the change of velocity, and the pressure
    free: Tensor  # (nodes,)


class Case(NamedTuple):
    """A trajectory to evaluate on."""

    trajectory: Trajectory
    quick: bool


class FlowRecipe(Recipe[FlowConfig]):
    presets = Path(str(files("launcher_configs"))) / "meshgraphnet"
    outputs = (".gif", ".png", ".npz", ".xdmf")

    def __init__(self, config: FlowConfig) -> None:
        super().__init__(config)
        self.splits = Splits(config.data)

    @cached_property
    def first_items(self) -> np.ndarray:
        """An item is a pair of successive frames. This is the first of each training trajectory, and their number."""
        return np.cumsum([0, *(trajectory.frames - 1 for trajectory in self.splits["train"])])

    def training_set(self) -> range:
        return range(self.first_items[-1])

    def locate(self, item: int) -> tuple[Trajectory, int]:
        index = int(np.searchsorted(self.first_items, item, side="right")) - 1
        return self.splits["train"][index], int(item - self.first_items[index])

    def describe(self, index: int) -> str:
        trajectory, frame = self.locate(index)
        return f"{trajectory.name} frame {frame}"

    def fingerprint(self) -> dict[str, str]:
        return {f"the {split} split": digest(one.digest for one in self.splits[split]) for split in ("train", "val")}

    def measure(self) -> dict[str, Any]:
        trajectories = self.splits["train"]
        spread = trajectories[:: -(-len(trajectories) // TRAJECTORIES_FOR_SCALES)]
        scales = [sampling.scales(trajectory.mesh(), trajectory.velocity[0]) for trajectory in spread]
        return {
            "node_types": sorted({kind for trajectory in trajectories for kind in trajectory.types}),
            "has_pressure": _all_or_none_have_pressure(trajectories),
            "dt": _common_time_step(trajectories),
            "scales": {name: [pick(one[name] for one in scales) for pick in (min, max)] for name in scales[0]},
        }

    def geometry(self, trajectory: Trajectory) -> Geometry:
        return _geometry(trajectory, self.config.model.features, tuple(self.facts["node_types"]))

    def example(self, item: int, draw: Draw) -> Example:
        return self._example(item, self.config.data, draw.rng)

    def _example(self, item: int, config: FlowDataConfig, rng: np.random.Generator) -> Example:
        trajectory, frame = self.locate(item)
        symmetry = Symmetry.draw(config, trajectory.frames - 1 - frame, rng)
        geometry = self.geometry(trajectory).transformed(symmetry.on_points)
        now = perturb(trajectory.velocity[frame] @ symmetry.on_velocity, geometry.mesh, config, rng)
        columns: list[np.ndarray] = [
            between_frames(trajectory.velocity, frame + symmetry.pace) @ symmetry.on_velocity - now
        ]
        if trajectory.pressure is not None:
            columns.append(symmetry.pace * between_frames(trajectory.pressure, frame + symmetry.pace))
        target = np.column_stack(columns).astype(np.float32)
        return Example(geometry.graph(now), torch.from_numpy(target), torch.from_numpy(geometry.free))

    def collate(self, examples: list[Any]) -> Example | list[Case]:
        if isinstance(examples[0], Case):
            return examples
        graphs, targets, free = zip(*examples, strict=True)
        return Example(join(graphs), torch.cat(targets), torch.cat(free))

    def build_model(self) -> MeshGraphNet:
        widths = Geometry.widths(self.config.model.features, self.facts["node_types"])
        return MeshGraphNet(self.config.model, *widths, outputs=2 + self.facts["has_pressure"])

    def initialize(self, model: MeshGraphNet) -> None:
        size, rng = len(self.training_set()), np.random.default_rng(self.config.seed)
        ordinary = replace(self.config.data, bursts=0)
        items = rng.choice(size, min(size, EXAMPLES_FOR_STATISTICS), replace=False)
        normalizers = (model.node_normalizer, model.edge_normalizer, model.target_normalizer)
        moments = [torch.zeros(3, len(normalizer.mean), dtype=torch.float64) for normalizer in normalizers]
        for item in progress(sorted(items.tolist()), "Measuring the data"):
            graph, target, free = self._example(item, ordinary, rng)
            for total, values in zip(moments, (graph.nodes, graph.edges, target[free]), strict=True):
                total += torch.stack([(values.double() ** power).sum(0) for power in range(3)])
        for normalizer, total in zip(normalizers, moments, strict=True):
            normalizer.fit(total)

    def loss(self, model: MeshGraphNet, batch: Example, draws: Draws) -> Loss:
        config = self.config.model
        error = model(batch.graph) - model.target_normalizer(batch.target)
        sums = ((error.square() if config.loss == "mse" else error.abs()) * batch.free[:, None]).sum(0)
        nodes = batch.free.sum()
        parts = {"velocity_loss": Mean(sums[:2].sum(), 2 * nodes)}
        if len(sums) > 2:
            parts["pressure_loss"] = Mean(sums[2], nodes)
        return Loss(sums[:2].sum() + config.pressure_weight * sums[2:].sum(), len(sums) * nodes, parts)

    def evaluation_sets(self, split: str, quick: bool) -> dict[str, list[Case]]:
        trajectories = self.splits[split][: self.config.data.quick_trajectories if quick else None]
        if quick and not trajectories:
            log.warning("The data has no validation trajectory, so nothing is evaluated during training.")
        return {"flow": [Case(trajectory, quick) for trajectory in trajectories]} if trajectories else {}

    def evaluate(self, model: MeshGraphNet, batch: list[Case], draws: Draws) -> Mapping[str, Mean]:
        return summed(metrics.score(model, self.geometry(one), one, quick) for one, quick in batch)

    def summarize(self, means: dict[str, float]) -> dict[str, float]:
        return metrics.summarize(means)

    def pictures(self, model: MeshGraphNet) -> dict[str, "Figure"]:
        from .plots import draw

        trajectory = self.splits["val"][0]
        return {"rollout": draw(metrics.short_rollout(model, self.geometry(trajectory), trajectory), rows=1)}

    def sample(self, model: MeshGraphNet, source: Path | None, output: Path) -> None:
        if source is None:
            held_out = self.splits["test"] or self.splits["val"]
            if not held_out:
                raise UserError("The data has no held-out trajectory to roll out. Give a file with --input.")
            sampling.require_trajectory(self.config.sample, len(held_out), "the held-out data")
            trajectory = held_out[self.config.sample.trajectory]
        else:
            trajectory = sampling.read_input(source, self.config)
        sampling.write(output, sampling.predict(model, trajectory, self.config, self.facts))


@lru_cache(CACHED_GEOMETRIES)
def _geometry(trajectory: Trajectory, features: Any, node_types: tuple[int, ...]) -> Geometry:
    return Geometry(trajectory.mesh(), features, node_types)


def _all_or_none_have_pressure(trajectories: list[Trajectory]) -> bool:
    by_pressure = {trajectory.pressure is not None: trajectory for trajectory in trajectories}
    if len(by_pressure) > 1:
        raise UserError(f"{by_pressure[True].name} has a pressure, and {by_pressure[False].name} has none.")
    return True in by_pressure


def _common_time_step(trajectories: list[Trajectory]) -> float | None:
    timed = sorted((trajectory.dt, trajectory.name) for trajectory in trajectories if trajectory.dt)
    if timed and timed[-1][0] > 1.01 * timed[0][0]:
        raise UserError(
            f"The frames of {timed[0][1]} are {timed[0][0]:g} apart, and those of {timed[-1][1]} {timed[-1][0]:g}. "
            "The model learns one time step, so resample them to the same."
        )
    return timed[0][0] if timed else None
