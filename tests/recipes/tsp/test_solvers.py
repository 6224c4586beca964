"""Distances, heuristics, the polish and the exact solver, against brute force and published values."""

import itertools
import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from launcher_recipes.tsp import distances, exact
from launcher_recipes.tsp.data import generate, label
from launcher_recipes.tsp.distances import Metric, tabulate
from launcher_recipes.tsp.formats import read_instances
from launcher_recipes.tsp.heuristics import farthest_insertion, nearest_neighbour
from launcher_recipes.tsp.instance import Instance
from launcher_recipes.tsp.polish import polish

TSPLIB = ROOT.parent / "shared" / "data" / "tsp" / "tsplib"
needs_tsplib = pytest.mark.skipif(not TSPLIB.exists(), reason="the TSPLIB files are not here")

RULES = [distances.PLANE, distances.EUC_2D, distances.CEIL_2D, distances.ATT, distances.GEO, distances.GLOBE]


@st.composite
def instances(draw, most):
    """On a coarse grid, so with ties and coincident cities; or any symmetric table."""
    rng, count = np.random.default_rng(draw(st.integers(0, 10**6))), draw(st.integers(1, most))
    rule = draw(st.sampled_from([*RULES, distances.EXPLICIT]))
    if rule == distances.EXPLICIT:
        table = np.triu(rng.integers(0, 20, (count, count)), 1).astype(float)
        return Instance("", Metric(rule, table + table.T))
    scale = 0.1 if rule in (distances.GEO, distances.GLOBE) else 1.7
    return Instance("", Metric(rule, scale * rng.integers(0, draw(st.sampled_from([2, 5, 15])), (count, 2))))


def brute_force(instance):
    tours = np.array([(0, *rest) for rest in itertools.permutations(range(1, len(instance)))])
    return tabulate(instance.metric)[tours, np.roll(tours, 1, axis=1)].sum(1).min()


def published(name):
    return float(re.search(rf"^{name}\W+(\d+)", (TSPLIB / "optimal_lengths.txt").read_text(), re.M)[1])


@given(instances(8))
def test_exact_labels_are_the_brute_force_optimum_under_the_instances_own_metric(instance):
    tour = label(instance, "exact")
    assert sorted(tour) == list(range(len(instance)))
    assert instance.length(tour) == pytest.approx(brute_force(instance))


@given(instances(8))
def test_each_exact_method_finds_the_optimum_alone(instance):
    if len(instance) > 3 and (table := tabulate(instance.metric)).any():
        edges = np.stack([np.arange(len(table)), np.roll(np.arange(len(table)), 1)], axis=1)
        assert exact._branch_and_bound(table / table.max(), edges)
        for found in (edges, exact.cut_subtours(table / table.max())):
            assert instance.length(exact._walk(found)) == pytest.approx(brute_force(instance))


@pytest.mark.parametrize("distribution", ["uniform", "clustered"])
def test_the_exact_methods_agree_past_brute_force_from_a_poor_start(monkeypatch, distribution):
    monkeypatch.setattr(exact, "polish", lambda instance, *_, **__: nearest_neighbour(instance.metric))
    for seed in range(4):
        instance = Instance.planar("", generate(np.random.default_rng(seed), 24, distribution))
        by_cuts = exact._walk(exact.cut_subtours(tabulate(instance.metric)))
        assert instance.length(exact.optimal_tour(instance)) == pytest.approx(instance.length(by_cuts), rel=1e-9)


@given(instances(40), st.integers(0, 30))
def test_polish_gives_a_tour_no_longer_and_always_the_same(instance, kicks):
    start = np.random.default_rng(kicks).permutation(len(instance))
    kept = start.copy()
    tour = polish(instance, start, kicks, seed=1)
    assert sorted(tour) == list(range(len(instance)))
    assert instance.length(tour) <= instance.length(polish(instance, start, 0, seed=1)) + 1e-9
    assert instance.length(tour) <= instance.length(start) + 1e-9
    assert (list(start), list(tour)) == (list(kept), list(polish(instance, start, kicks, seed=1)))


def test_polish_finds_the_known_optimum_of_a_grid_with_or_without_a_table(monkeypatch):
    grid = Instance.planar("", np.array(list(itertools.product(range(10), range(8)))))
    start = np.random.default_rng(0).permutation(80)
    tour = polish(grid, start, 400, seed=0)
    assert grid.length(tour) == 80
    monkeypatch.setattr("launcher_recipes.tsp.instance.MOST_TABULATED", 0)
    assert list(polish(grid, start, 400, seed=0)) == list(tour)


def test_the_heuristics_have_their_published_gaps():
    """Kool et al. (2019), at 20 cities: 17.2% and 2.36% over a mean optimum of 3.83."""
    rng = np.random.default_rng(0)
    cities = [Instance.planar("", rng.random((20, 2))) for _ in range(500)]
    solvers = [
        exact.optimal_tour,
        lambda one: nearest_neighbour(one.metric),
        lambda one: farthest_insertion(one.metric),
    ]
    best, near, far = (np.array([one.length(solve(one)) for one in cities]) for solve in solvers)
    assert best.mean() == pytest.approx(3.83, abs=0.04)
    assert (near / best - 1).mean() == pytest.approx(0.172, abs=0.015)
    assert (far / best - 1).mean() == pytest.approx(0.0236, abs=0.004)


@pytest.mark.parametrize(
    ("rule", "a", "b", "expected"),
    [
        (distances.EUC_2D, (0, 0), (1.5, 2), 3),  # a half rounds up, not to even
        (distances.CEIL_2D, (0, 0), (1, 1), 2),
        (distances.ATT, (0, 0), (10, 0), 4),
        (distances.ATT, (0, 0), (30, 10), 10),
        (distances.GEO, *distances.tsplib_radians(np.array([(0, -0.3), (0, 0.3)])), 112),  # 30 minutes either side
        (distances.GLOBE, (0, 0), (math.pi / 2, 1), 10007.557),
    ],
)
def test_distance_rules(rule, a, b, expected):
    assert tabulate(Metric(rule, np.array([a, b], float)))[0, 1] == pytest.approx(expected)


@needs_tsplib
def test_published_tours_have_their_published_lengths():
    rules = set()
    for tour in TSPLIB.glob("*.opt.tour"):
        (instance,) = read_instances(TSPLIB / tour.name.replace(".opt.tour", ".tsp"))
        assert instance.length(instance.tour) == published(tour.name.partition(".")[0]), tour.name
        rules.add(instance.metric.rule)
    assert rules == {distances.EUC_2D, distances.ATT, distances.GEO, distances.EXPLICIT}


@needs_tsplib
@pytest.mark.parametrize("name", ["burma14", "gr17", "dantzig42", "att48", "berlin52", "brazil58"])
def test_the_exact_solver_finds_published_optima(name):
    (instance,) = read_instances(TSPLIB / f"{name}.tsp")
    assert instance.length(exact.optimal_tour(instance)) == published(name)


def test_a_planar_table_is_embedded_exactly_and_a_map_has_no_seam():
    plane = Instance.planar("", np.random.default_rng(0).random((600, 2)))
    east = np.radians(np.array([[60, 179], [61, -179], [59.5, 178], [60.5, -177.5]]))
    for instance in (
        Instance("", Metric(distances.EXPLICIT, tabulate(plane.metric))),
        Instance("", Metric(distances.GLOBE, east)),
    ):
        true, flat = tabulate(instance.metric), tabulate(Metric(distances.PLANE, instance.points))
        np.testing.assert_allclose(flat / flat.max(), true / true.max(), atol=1e-3)
