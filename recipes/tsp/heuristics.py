"""Tours built without a network, as baselines and as starts for the other solvers."""

import numpy as np

from .distances import Metric, Tour, compiled, distance


@compiled
def nearest_neighbour(metric: Metric) -> Tour:
    tour = np.arange(len(metric.values))
    for place in range(1, len(tour)):
        best, shortest = place, np.inf
        for other in range(place, len(tour)):
            length = distance(metric, tour[place - 1], tour[other])
            if length < shortest:
                best, shortest = other, length
        tour[place], tour[best] = tour[best], tour[place]
    return tour


@compiled
def farthest_insertion(metric: Metric) -> Tour:
    """From the end of the longest edge, adds the city farthest from the tour where it costs least."""
    count = len(metric.values)
    newest, longest = 0, -np.inf
    for a in range(count):
        for b in range(a):
            if distance(metric, a, b) > longest:
                newest, longest = b, distance(metric, a, b)
    tour, from_tour = np.full(count, newest), np.full(count, np.inf)
    for size in range(1, count):
        from_tour[newest] = -np.inf
        for city in range(count):
            from_tour[city] = min(from_tour[city], distance(metric, newest, city))
        newest, best, cheapest = int(from_tour.argmax()), 0, np.inf
        for place in range(size):
            a, b = tour[place], tour[(place + 1) % size]
            cost = distance(metric, a, newest) + distance(metric, newest, b) - distance(metric, a, b)
            if cost < cheapest:
                best, cheapest = place + 1, cost
        for place in range(size, best, -1):
            tour[place] = tour[place - 1]
        tour[best] = newest
    return tour
