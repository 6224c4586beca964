"""Optimal tours: branch and bound on Held and Karp's 1-trees, and integer programming for what resists it."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from .distances import Floats, Tour, compiled, tabulate
from .heuristics import farthest_insertion
from .instance import Instance
from .polish import polish

MOST_EXACT_CITIES = 200
MOST_BRANCHES = 3000
ROOT_ASCENTS, BRANCH_ASCENTS = 150, 20
# With distances scaled to at most 1, these put an edge into every tree, or keep it out.
FORCED, BANNED = -1e4, 1e4
OVERSHOOT = 1.005  # aimed at the goal itself, the steps would vanish before the bound reached it
TOLERANCE = 1e-9  # as a share of the longest distance


def optimal_tour(instance: Instance) -> Tour:
    tour = polish(instance, farthest_insertion(instance.metric), len(instance) // 4, seed=0)
    table = tabulate(instance.metric)
    if len(tour) < 4 or not table.any():
        return tour
    table /= np.abs(table).max()
    edges = np.stack([tour, np.roll(tour, 1)], axis=1)
    is_proved = _branch_and_bound(table, edges)
    return _walk(edges if is_proved else cut_subtours(table))


def cut_subtours(table: Floats) -> NDArray[np.int64]:
    """The edges of an optimal tour, after Dantzig, Fulkerson and Johnson."""
    count = len(table)
    a, b = np.triu_indices(count, 1)
    degrees = sparse.coo_array((np.ones(2 * len(a)), (np.concatenate([a, b]), np.tile(np.arange(len(a)), 2))))
    constraints = [LinearConstraint(degrees, 2, 2)]
    costs = table[a, b] * 1e4  # HiGHS stops within an absolute 1e-6
    while True:
        result = milp(costs, constraints=constraints, integrality=1, bounds=Bounds(0, 1), options={"mip_rel_gap": 0})
        used = result.x > 0.5
        graph = sparse.coo_array((used[used], (a[used], b[used])), shape=table.shape)
        loops, loop_of = sparse.csgraph.connected_components(graph, directed=False)
        if loops == 1:
            return np.stack([a[used], b[used]], axis=1)
        for loop in range(loops):
            inside = loop_of == loop
            constraints.append(LinearConstraint(inside[a] & inside[b], ub=inside.sum() - 1))


def _walk(edges: NDArray[np.int64]) -> Tour:
    links = np.concatenate([edges, edges[:, ::-1]])
    neighbours = links[np.argsort(links[:, 0], kind="stable"), 1].reshape(-1, 2).tolist()
    tour = [0, min(neighbours[0])]
    while len(tour) < len(edges):
        tour.append(sum(neighbours[tour[-1]]) - tour[-2])
    return np.array(tour)


@compiled
def _branch_and_bound(table: Floats, best: NDArray[np.int64]) -> bool:
    """Improves the edges of a tour in place, and says whether they were proved optimal."""
    count, shortest = len(table), 0.0
    for a, b in best:
        shortest += table[a, b]
    tree, degrees = np.empty((count, 2), np.int64), np.empty(count, np.int64)
    pending = [(np.zeros((count, count)), np.zeros(count))]
    for branch in range(MOST_BRANCHES):
        if len(pending) == 0:
            return True
        rules, penalties = pending.pop()
        bound = _ascend(table, rules, penalties, shortest, BRANCH_ASCENTS if branch else ROOT_ASCENTS, tree, degrees)
        if bound >= shortest - TOLERANCE:
            continue
        if degrees.max() == 2:
            shortest = bound
            for edge in range(count):
                best[edge, 0], best[edge, 1] = tree[edge]
            continue
        crowded, other = int(degrees.argmax()), -1
        for a, b in tree:
            end = a + b - crowded
            if crowded in (a, b) and not rules[a, b] and (other < 0 or table[a, b] > table[crowded, other]):
                other = end
        for rule in (BANNED, FORCED):
            pending.append((_with_rule(rules, crowded, other, rule), penalties.copy()))
    return len(pending) == 0


@compiled
def _with_rule(rules: Floats, a: int, b: int, rule: float) -> Floats:
    rules = rules.copy()
    rules[a, b] = rules[b, a] = rule
    for city in (a, b):
        forced = 0
        for other in range(len(rules)):
            forced += rules[city, other] == FORCED
        for other in range(len(rules) if forced == 2 else 0):
            rules[city, other] = rules[other, city] = rules[city, other] or BANNED
    return rules


@compiled
def _ascend(
    table: Floats, rules: Floats, penalties: Floats, goal: float, rounds: int, tree: Tour, degrees: Tour
) -> float:
    """Raises the bound by penalties on cities whose degree is not 2. Leaves the best penalties and their tree."""
    count, costs = len(table), table + rules
    trial, direction, best, pace, stalls = penalties.copy(), np.zeros(count), -np.inf, 1.0, 0
    for _ in range(rounds):
        bound = _one_tree(table, costs, trial, tree, degrees)
        if bound >= goal - TOLERANCE or degrees.max() == 2:
            return bound
        stalls += 1
        if bound > best:
            best, stalls = bound, 0
            for city in range(count):
                penalties[city] = trial[city]
        if stalls > rounds // 15:
            pace, stalls = pace * 0.7, 0
        norm = 0.0
        for city in range(count):
            direction[city] = degrees[city] - 2 + 0.6 * direction[city]  # the memory damps zigzags
            norm += direction[city] ** 2
        for city in range(count):
            trial[city] += 2 * pace * (OVERSHOOT * goal - bound) / (norm + 1e-9) * direction[city]
    return _one_tree(table, costs, penalties, tree, degrees)


@compiled
def _one_tree(table: Floats, costs: Floats, penalties: Floats, tree: Tour, degrees: Tour) -> float:
    """The cheapest tree on all cities but 0, by Prim's method, and the two cheapest edges at 0. Returns its bound."""
    count = len(table)
    outside, cheapest, parent = np.arange(count), np.full(count, np.inf), np.zeros(count, np.int64)
    newest = 1
    for size in range(2, count):
        best, lowest, penalty = size, np.inf, penalties[newest]
        for slot in range(size, count):
            cost = costs[newest, outside[slot]] + penalty + penalties[outside[slot]]
            parent[slot] = newest if cost < cheapest[slot] else parent[slot]
            cheapest[slot] = min(cost, cheapest[slot])
            best, lowest = (slot, cheapest[slot]) if cheapest[slot] < lowest else (best, lowest)
        newest = outside[best]
        tree[size, 0], tree[size, 1] = parent[best], newest
        outside[best], cheapest[best], parent[best] = outside[size], cheapest[size], parent[size]
    for city in range(count):
        cheapest[city], degrees[city] = costs[0, city] + penalties[city] if city else np.inf, 0
    for edge in range(2):
        tree[edge, 0], tree[edge, 1] = 0, cheapest.argmin()
        cheapest[tree[edge, 1]] = np.inf
    bound = -2 * penalties.sum()
    for edge in range(count):
        a, b = tree[edge, 0], tree[edge, 1]
        degrees[a], degrees[b] = degrees[a] + 1, degrees[b] + 1
        bound += max(table[a, b], costs[a, b]) + penalties[a] + penalties[b]  # a banned edge ends the branch
    return bound
