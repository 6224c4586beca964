"""`launcher sample`: routes the user's cities, and says what the network and the polish each did."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from launcher import UserError, log, share

from . import formats, places, tsplib
from .config import TourConfig
from .data import generate
from .distances import Tour, canonical
from .heuristics import farthest_insertion
from .instance import Instance
from .metrics import gap_percent
from .model import Solver
from .plots import MOST_PANELS, draw_tours
from .polish import polish
from .solving import plan, solve

KICKS_PER_CITY, MOST_DEFAULT_KICKS = 10, 50_000
INSTANCES_PER_JOB = 64


def sample(model: Solver, config: TourConfig, source: Path | None, output: Path) -> None:
    if source is None:
        points = generate(np.random.default_rng(config.seed), config.data.cities[-1], config.data.distribution)
        instances: Sequence[Instance] = [Instance.planar("a generated instance", points)]
    else:
        instances = formats.read_instances(source)
    suffix = output.suffix.lower()
    _refuse_unfit(instances, suffix)
    if suffix == ".png" and len(instances) > MOST_PANELS:
        log.info(f"Drawing the first {MOST_PANELS} of {len(instances):,} instances.")
        instances = [instances[index] for index in range(MOST_PANELS)]
    largest = max(map(len, instances))
    log.info(f"Search for {largest:,} cities: {plan(config.sample, largest, config.model.decoder)}")

    def route(start: int) -> list[dict[str, Tour]]:
        indices = range(start, min(start + INSTANCES_PER_JOB, len(instances)))
        batch, rngs = [instances[i] for i in indices], [np.random.default_rng([config.seed, i]) for i in indices]
        return [_stages(*pair, config) for pair in zip(batch, solve(model, batch, config.sample, rngs), strict=True)]

    routes = [one for job in share(route, range(0, len(instances), INSTANCES_PER_JOB), "Routing") for one in job]
    _report(instances, routes)
    tours = [stages.get("network, polished", stages["network"]) for stages in routes]
    if suffix == ".png":
        draw_tours(instances, tours).savefig(output)
    elif suffix == ".txt":
        formats.write_lines(output, instances, tours)
    elif suffix == ".tour":
        tsplib.write_tour(output, instances[0], tours[0])
    elif isinstance(instances, places.Places):
        instances.write(output, tours[0])
    else:
        places.write_cities(output, instances[0], tours[0])


def _refuse_unfit(instances: Sequence[Instance], suffix: str) -> None:
    if suffix in (".tour", ".csv") and len(instances) > 1:
        raise UserError(
            f"The input has {len(instances):,} instances, and a {suffix} holds one. Write a .txt or a .png."
        )
    if suffix == ".txt" and (other := next((one for one in instances if not one.is_planar), None)) is not None:
        raise UserError(
            f"A .txt holds points in the plane, and {other.name} has other distances. Write a .tour or a .csv."
        )


def _stages(instance: Instance, tour: Tour, config: TourConfig) -> dict[str, Tour]:
    stages, kicks = {"network": tour, "farthest insertion": farthest_insertion(instance.metric)}, config.sample.kicks
    if not config.sample.polish:
        return stages
    kicks = min(KICKS_PER_CITY * len(instance), MOST_DEFAULT_KICKS) if kicks is None else kicks
    return {
        label: one
        for name, start in stages.items()
        for label, one in ((name, start), (f"{name}, polished", canonical(polish(instance, start, kicks, config.seed))))
    }


def _report(instances: Sequence[Instance], routes: list[dict[str, Tour]]) -> None:
    labelled = [instance.length(instance.tour) for instance in instances if instance.tour is not None]
    lines = ["Length:" if len(instances) == 1 else f"Mean length of {len(instances):,} instances:"]
    for name in routes[0]:
        lengths = [instance.length(stages[name]) for instance, stages in zip(instances, routes, strict=True)]
        gap = (
            f"  {gap_percent(lengths, labelled).mean():+.2f}% on the given tours"
            if len(labelled) == len(lengths)
            else ""
        )
        lines.append(f"  {name:<30}{np.mean(lengths):>14.10g}{gap}")
    log.info("\n".join(lines))
