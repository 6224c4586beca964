"""Iterated local search: 2-opt deepened into Lin-Kernighan chains, Or-opt, and double-bridge kicks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .distances import Floats, Metric, Tour, compiled, distance, tour_length
from .instance import Instance

NEAREST, QUADRANTS = 6, 4  # a move tries a city's nearest, and the nearest in each quadrant, which link clusters
CHAIN_DEPTH, LONGEST_MOVED, LONGEST_KICKED = 12, 3, 30
JOURNAL = 2**16


class Cycle(NamedTuple):
    """A tour that can take back its reversals."""

    order: Tour
    place: Tour  # of each city in `order`
    journal: NDArray[np.int64]  # the first and last place of each reversal
    entries: NDArray[np.int64]  # one number: how many reversals the journal holds


def polish(instance: Instance, tour: Tour, kicks: int, seed: int) -> Tour:
    """Never longer than `tour`, and the same for the same arguments."""
    if len(tour) < 4:
        return tour
    metric = instance.fast_metric()
    randoms = np.random.default_rng(seed).random((kicks if len(tour) >= 5 else 0, 4))
    return _search(metric, _candidates(metric, instance.points), np.array(tour, dtype=np.int64), randoms)


@compiled
def _candidates(metric: Metric, points: Floats) -> NDArray[np.int64]:
    """For each city, others in order of distance, and then -1."""
    count = len(points)
    near = np.full((count, NEAREST + QUADRANTS), -1)
    lengths, slots = np.empty(NEAREST + QUADRANTS), np.empty(NEAREST + QUADRANTS, np.int64)
    for a in range(count):
        lengths[:], slots[:], worst = np.inf, -1, 0
        for b in range(count):
            length, dx, dy = distance(metric, a, b), points[b, 0] - points[a, 0], points[b, 1] - points[a, 1]
            if b != a and length < lengths[worst]:
                lengths[worst], slots[worst] = length, b
                worst = int(lengths[:NEAREST].argmax())
            quadrant = NEAREST + 2 * (dx > 0) + (dy > 0)
            if (dx != 0 or dy != 0) and length < lengths[quadrant]:
                lengths[quadrant], slots[quadrant] = length, b
        for rank in range(len(slots)):
            near[a, rank] = slots[lengths.argmin()]
            for slot in range(len(slots)):
                if slots[slot] == near[a, rank]:
                    lengths[slot], slots[slot] = np.inf, -1
    return near


@compiled
def _search(metric: Metric, near: NDArray[np.int64], tour: Tour, randoms: Floats) -> Tour:
    count = len(tour)
    cycle = Cycle(tour, np.empty(count, np.int64), np.empty((JOURNAL, 2), np.int64), np.zeros(1, np.int64))
    for place in range(count):
        cycle.place[tour[place]] = place
    least = 1e-12 * abs(tour_length(metric, tour))  # a smaller gain may be rounding, and would never end
    stack, is_stacked, height = tour.copy(), np.ones(count, np.bool_), count
    touched = np.empty(2 * CHAIN_DEPTH + 2, np.int64)
    for round_ in range(len(randoms) + 1):
        cycle.entries[0], gain, changed = 0, 0.0, 0
        if round_:
            gain, changed = _kick(metric, cycle, randoms[round_ - 1], touched), 8
        while True:
            for city in touched[:changed]:
                if not is_stacked[city]:
                    stack[height], is_stacked[city], height = city, True, height + 1
            if not height:
                break
            height -= 1
            city = stack[height]
            is_stacked[city] = False
            if not round_:
                cycle.entries[0] = 0  # the first descent is never taken back
            step, changed = _improve(metric, near, cycle, city, least, touched)
            gain += step
        if gain < 0:
            _undo(cycle, 0)
    return tour


@compiled
def _improve(
    metric: Metric, near: NDArray[np.int64], cycle: Cycle, city: int, least: float, touched: Tour
) -> tuple[float, int]:
    """Makes one move that drops an edge of `city`. Returns its gain, and how many cities it left in `touched`."""
    if cycle.entries[0] > JOURNAL - CHAIN_DEPTH:
        return 0.0, 0
    for direction in (1, -1):
        before = _next(cycle, city, -direction)
        gain = _or_opt(metric, near, cycle, city, direction, least, touched)
        if gain > 0:
            return gain, 6
        for other in near[city]:
            if other < 0 or distance(metric, city, other) >= distance(metric, before, city):
                break
            gain, changed = _chain(metric, near, cycle, before, city, other, least, touched)
            if changed:
                return gain, changed
    return 0.0, 0


@compiled
def _chain(
    metric: Metric,
    near: NDArray[np.int64],
    cycle: Cycle,
    base: int,
    loose: int,
    other: int,
    least: float,
    touched: Tour,
) -> tuple[float, int]:
    """2-opt moves in a row that each join `loose` to `other`, until closing the tour at `base` gains."""
    mark, gain = cycle.entries[0], distance(metric, base, loose)
    touched[0], touched[1] = base, loose
    for depth in range(1, CHAIN_DEPTH + 1):
        backward = 1 if _next(cycle, loose, 1) == base else -1
        freed = _next(cycle, other, backward)
        if freed == loose:
            break
        gain += distance(metric, other, freed) - distance(metric, loose, other)
        _exchange(cycle, loose, base, other, freed)
        touched[2 * depth], touched[2 * depth + 1] = other, freed
        if gain - distance(metric, freed, base) > least:
            return gain - distance(metric, freed, base), 2 * depth + 2
        loose, other, best = freed, -1, -np.inf
        backward = 1 if _next(cycle, loose, 1) == base else -1
        for candidate in near[loose]:
            if candidate < 0 or distance(metric, loose, candidate) >= gain:
                break
            freed = _next(cycle, candidate, backward)
            promise = distance(metric, candidate, freed) - distance(metric, loose, candidate)
            if promise > best and freed != loose and not _holds(touched, 2 * depth + 2, candidate):
                other, best = candidate, promise
        if other < 0:
            break
    _undo(cycle, mark)
    return 0.0, 0


@compiled
def _or_opt(
    metric: Metric, near: NDArray[np.int64], cycle: Cycle, head: int, direction: int, least: float, touched: Tour
) -> float:
    """Moves a few cities from `head` on, either way round, to lie beside a city near `head`."""
    before, after = _next(cycle, head, -direction), head
    for size in range(1, min(LONGEST_MOVED, len(cycle.order) - 3) + 1):
        tail, after = after, _next(cycle, after, direction)
        touched[size - 1] = tail
        saved = distance(metric, before, head) + distance(metric, tail, after) - distance(metric, before, after)
        for host in near[head]:
            if host < 0 or distance(metric, head, host) >= saved:
                break
            for side in (direction, -direction):
                beside = _next(cycle, host, side)
                cost = distance(metric, host, head) + distance(metric, tail, beside) - distance(metric, host, beside)
                if saved - cost > least and not (_holds(touched, size, host) or _holds(touched, size, beside)):
                    left, right = (host, beside) if side == direction else (beside, host)
                    _exchange(cycle, before, head, left, right)
                    _exchange(cycle, before, left, after, tail)
                    if side == direction:
                        _exchange(cycle, left, tail, head, right)
                    for index, city in enumerate((before, head, tail, after, left, right)):
                        touched[index] = city
                    return saved - cost
    return 0.0


@compiled
def _kick(metric: Metric, cycle: Cycle, randoms: Floats, ends: Tour) -> float:
    """Turns A B C D into A D C B for short B, C and D, which no chain undoes. Returns the gain."""
    count = len(cycle.order)
    place, longest = int(randoms[3] * count), min(LONGEST_KICKED, (count - 2) // 3)
    for cut in range(4):
        ends[2 * cut], ends[2 * cut + 1] = cycle.order[place % count], cycle.order[(place + 1) % count]
        place += 1 + int(randoms[cut] * longest)
    a2, b1, b2, c1, c2, d1, d2, a1 = ends[:8]
    _exchange(cycle, a2, b1, d2, a1)
    _exchange(cycle, a2, d2, d1, c2)
    _exchange(cycle, d2, c2, c1, b2)
    _exchange(cycle, c2, b2, b1, a1)
    dropped = distance(metric, a2, b1) + distance(metric, b2, c1) + distance(metric, c2, d1) + distance(metric, d2, a1)
    added = distance(metric, a2, d1) + distance(metric, d2, c1) + distance(metric, c2, b1) + distance(metric, b2, a1)
    return dropped - added


@compiled
def _holds(cities: Tour, size: int, city: int) -> bool:
    is_held = False
    for index in range(size):
        is_held |= cities[index] == city
    return is_held


@compiled
def _next(cycle: Cycle, city: int, direction: int) -> int:
    place = cycle.place[city] + direction
    return cycle.order[0 if place == len(cycle.order) else place]


@compiled
def _exchange(cycle: Cycle, a: int, b: int, c: int, d: int) -> None:
    """Replaces the edges a-b and c-d, which run the same way, by a-c and b-d."""
    count, place = len(cycle.order), cycle.place
    if _next(cycle, a, 1) != b:
        a, b, c, d = d, c, b, a
    first, last = (place[b], place[c]) if 2 * ((place[c] - place[b]) % count) < count else (place[d], place[a])
    cycle.journal[cycle.entries[0], 0], cycle.journal[cycle.entries[0], 1] = first, last
    cycle.entries[0] += 1
    _reverse(cycle, first, last)


@compiled
def _undo(cycle: Cycle, mark: int) -> None:
    for entry in range(cycle.entries[0] - 1, mark - 1, -1):
        _reverse(cycle, cycle.journal[entry, 0], cycle.journal[entry, 1])
    cycle.entries[0] = mark


@compiled
def _reverse(cycle: Cycle, first: int, last: int) -> None:
    order, place, count = cycle.order, cycle.place, len(cycle.order)
    for _ in range((last - first + 1 + (count if last < first else 0)) // 2):
        a, b = order[first], order[last]
        order[first], order[last], place[b], place[a] = b, a, first, last
        first, last = 0 if first == count - 1 else first + 1, (last or count) - 1
