"""Encoders, decoders, searches and losses."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from launcher import Draws
from launcher_recipes.tsp import decoders, encoders, graph, search
from launcher_recipes.tsp.baselines import Baseline
from launcher_recipes.tsp.config import BaselineConfig, ModelConfig, SampleConfig, TourConfig
from launcher_recipes.tsp.encoders import GatLayer
from launcher_recipes.tsp.instance import Instance
from launcher_recipes.tsp.losses import balanced_cross_entropy, reinforce, supervised
from launcher_recipes.tsp.model import Solver
from launcher_recipes.tsp.solving import plan, solve

SMALL = ModelConfig(width=16, layers=2, heads=2, graph="nearest", neighbours=3)
DECODERS = ["attention", "heatmap", "guided"]
CPU = torch.device("cpu")


def network(has_critic=False, **options):
    torch.manual_seed(0)
    return Solver(replace(SMALL, **options), has_critic)


def cities(batch, count):
    return torch.rand(batch, count, 2, generator=torch.Generator().manual_seed(count))


def every_tour(count):
    return torch.tensor(list(itertools.permutations(range(count))))[None]


def gradient(model, total):
    return torch.cat(
        [part.flatten() for part in torch.autograd.grad(total, list(model.parameters()), materialize_grads=True)]
    )


@pytest.mark.parametrize("decoder", DECODERS)
def test_tours_are_drawn_with_the_likelihood_that_training_uses(decoder):
    policy = network(decoder=decoder)(cities(1, 4))
    chances = search.log_likelihood(policy, every_tour(4), has_given_start=False)[0].exp()
    drawn = search.construct(policy, None, torch.rand(1, 20_000, 4))[0]
    shares = (drawn[:, None] == every_tour(4)).all(-1).float().mean(0)
    assert float(chances.detach().sum()) == pytest.approx(1, abs=1e-5)
    torch.testing.assert_close(shares, chances, atol=0.01, rtol=0)


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("uniform", [0, 1 - 2**-24])
def test_extreme_draws_still_give_a_tour(decoder, uniform):
    tours = search.construct(network(decoder=decoder)(cities(8, 9)), None, torch.full((8, 1, 9), uniform))
    assert (tours.sort().values == torch.arange(9)).all()


@pytest.mark.parametrize("decoder", DECODERS)
def test_the_policy_gradient_is_that_of_the_expected_length(decoder):
    """Holds only if the tours are sampled, which a heatmap's often are not."""
    model, points, count = network(decoder=decoder), cities(1, 4), 3000
    chances = search.log_likelihood(model(points), every_tour(4), has_given_start=False).exp()
    mean_length = (chances * search.lengths(points, every_tour(4))).sum()
    baseline = Baseline(TourConfig(baseline=BaselineConfig(name="exponential")))
    baseline.observe(mean_length.item())
    loss = reinforce(model, points.expand(count, -1, -1), Draws(0, "model", 2, range(count), CPU), baseline)
    expected, found = gradient(model, mean_length), gradient(model, loss.total / count)
    assert (found - expected).norm() < 0.2 * expected.norm()
    assert loss.total.item() / count == pytest.approx(mean_length.item(), rel=0.01)


@pytest.mark.parametrize("decoder", DECODERS)
def test_a_beam_of_one_is_greedy_even_with_ties_and_a_wide_one_holds_every_tour(decoder):
    model, points = network(decoder=decoder), cities(16, 30)
    for policy in (model(points), model((points * 3).round() / 3)):
        assert torch.equal(search.beam(policy, 1), search.construct(policy))
    assert sorted(search.beam(model(cities(1, 5)), 1000)[0].tolist()) == every_tour(5)[0].tolist()


def test_a_beam_is_ranked_by_probability():
    policy = network()(cities(1, 5))
    likelihoods = search.log_likelihood(policy, search.beam(policy, 120), has_given_start=False)[0]
    assert (likelihoods.diff() <= 1e-5).all()


@pytest.mark.parametrize("how", ["auto", "greedy", "sampling", "beam", "starts", "edges"])
@pytest.mark.parametrize("norm", ["layer", "batch"])
def test_every_search_solves_tiny_and_coincident_instances(how, norm):
    rng, model = np.random.default_rng(0), network(decoder="guided", inputs="local", norm=norm).eval()
    points = [rng.random((count, 2)) for count in (1, 2, 3, 4, 9)] + [np.ones((9, 2)), rng.random((3, 2)).repeat(5, 0)]
    with torch.no_grad():
        assert model(torch.ones(1, 9, 2)).heatmap().logits().isfinite().all()
        tours = solve(model, [Instance.planar("", one) for one in points], SampleConfig(search=how), [rng] * 7)
    assert [sorted(tour) for tour in tours] == [list(range(len(one))) for one in points]


def test_a_search_returns_its_shortest_tour():
    model, instance = network().eval(), Instance.planar("", cities(1, 5)[0].numpy())
    with torch.no_grad():
        (tour,) = solve(model, [instance], SampleConfig(search="beam", width=120), [None])
    assert instance.length(tour) == pytest.approx(min(map(instance.length, every_tour(5)[0].numpy())))


def test_the_search_weakens_as_instances_grow():
    small, large = (plan(SampleConfig(), count, "attention") for count in (50, 10_000))
    assert (small.searches["starts"], small.symmetries, large) == (50, 8, ({"starts": 1}, 1))


def test_the_symmetries_differ_and_keep_distances():
    images = [search.symmetry(cities(1, 6), number) for number in range(8)]
    assert len({str(image.tolist()) for image in images}) == 8
    for image in images:
        torch.testing.assert_close(torch.cdist(image, image), torch.cdist(images[0], images[0]))


def test_the_likeliest_edges_of_a_perfect_heatmap_are_its_tour():
    heatmap, tour = network(decoder="heatmap", graph="full")(cities(1, 12)), torch.randperm(12)
    places = tour.argsort()
    heatmap.linked = torch.isin(
        (places[:, None] - places[heatmap.graph.neighbours]) % 12, torch.tensor([1, 11])
    ).float()
    found = search.likeliest_edges(heatmap)
    assert search.lengths(cities(1, 12), found).item() == pytest.approx(
        search.lengths(cities(1, 12), tour[None, None]).item()
    )


def test_large_instances_take_paths_that_give_the_same(monkeypatch):
    model, points = network(decoder="guided", inputs="local"), cities(2, 20)
    expected = search.construct(model(points))
    monkeypatch.setattr(decoders, "MOST_TABULATED", 5)
    monkeypatch.setattr(graph, "ROWS_AT_ONCE", 7)
    assert torch.equal(search.construct(model(points)), expected)


@pytest.mark.parametrize(
    ("options", "links"), [({"graph": "full"}, 19), ({"graph": "share"}, 4), ({"neighbours": 99}, 19)]
)
def test_a_city_is_linked_to_its_nearest(options, links):
    points = cities(1, 20)
    assert torch.equal(
        graph.build_graph(points, replace(SMALL, **options)).neighbours,
        torch.cdist(points, points).argsort()[..., 1 : links + 1],
    )


def test_the_gat_is_a_transformer_masked_to_the_graph():
    layer, linked, x = GatLayer(SMALL), graph.build_graph(cities(1, 9), SMALL), torch.randn(1, 9, 16)
    is_masked = ~torch.eye(9, dtype=bool).scatter(1, linked.neighbours[0], True)
    attention = torch.nn.MultiheadAttention(16, 2, bias=False, batch_first=True)
    weights = torch.cat([layer.query.weight, layer.key.weight, layer.value.weight])
    attention.load_state_dict({"in_proj_weight": weights, "out_proj.weight": layer.output.weight})
    middle = layer.first_norm(x + attention(x, x, x, attn_mask=is_masked)[0])
    torch.testing.assert_close(layer(linked, x, None)[0], layer.second_norm(middle + layer.feed_forward(middle)))


@pytest.mark.parametrize("encoder", ["gnn", "gat", "mlp"])
@pytest.mark.parametrize("decoder", DECODERS)
def test_renumbering_the_cities_changes_no_loss(encoder, decoder):
    model, points, order = network(encoder=encoder, decoder=decoder, inputs="local"), cities(1, 10), torch.randperm(10)
    expected = supervised(model, points, torch.arange(10)[None]).total
    torch.testing.assert_close(supervised(model, points[:, order], order.argsort()[None]).total, expected)


@pytest.mark.parametrize(
    "option",
    [
        *(
            {key: how}
            for key in ("aggregation", "pooling")
            for how in ("sum", "mean", "max")
            if getattr(SMALL, key) != how
        ),
        *({"gated": False}, {"norm": "batch"}, {"norm": "none"}, {"graph": "full"}, {"clip": 0.1}, {"clip": None}),
    ],
    ids=str,
)
def test_each_option_changes_the_loss(option):
    points, tours = cities(2, 10), torch.arange(10).expand(2, -1)
    assert supervised(network(**option), points, tours).total != supervised(network(), points, tours).total


def test_norms_keep_only_what_they_are_asked_to():
    def names(**options):
        return {name.rpartition(".")[2] for name in network(norm="batch", **options).state_dict() if "norm" in name}

    assert (names(affine=False), names()) == (set(), {"weight", "bias"})
    assert "running_mean" in names(running_statistics=True)


@pytest.mark.parametrize("encoder", ["gnn", "gat", "mlp"])
def test_checkpointing_changes_neither_gradients_nor_statistics(encoder):
    found = []
    for is_on in (False, True):
        model = network(encoder=encoder, norm="batch", running_statistics=True, checkpoint_encoder=is_on)
        found.append(
            [
                gradient(model, supervised(model, cities(2, 10), torch.arange(10).expand(2, -1)).total),
                model.state_dict(),
            ]
        )
    torch.testing.assert_close(*found)


def test_the_edge_loss_weighs_both_classes_alike_and_is_least_at_the_true_odds():
    logits = torch.full((1, 9, 9), math.log(2 / 6), requires_grad=True)
    loss = balanced_cross_entropy(logits, torch.randperm(9)[None])
    (slope,) = torch.autograd.grad(loss, logits)
    assert (loss.item(), slope.sum().item()) == pytest.approx((math.log(2), 0), abs=1e-6)


def test_the_critic_learns_each_instances_length_and_not_the_mean():
    model, points = network(has_critic=True), cities(8, 6) * torch.linspace(0.1, 1, 8)[:, None, None]
    found, optimizer = (
        search.lengths(points, torch.arange(6).expand(8, 1, 6)),
        torch.optim.Adam(model.critic.parameters(), 0.01),
    )
    baseline = Baseline(TourConfig(baseline=BaselineConfig(name="critic")))
    for _ in range(100):
        values, error = baseline.expect(model, points, found, step=1)
        optimizer.zero_grad()
        error.total.backward()
        optimizer.step()
    assert (values.shape, error.count) == ((8, 1), 8)
    assert ((values - found) ** 2).mean() < 0.1 * found.var()


def test_the_warm_up_blends_from_the_moving_mean_and_stays_at_the_end():
    baseline = Baseline(TourConfig(baseline=BaselineConfig(name="shared", warmup=4)))
    baseline.observe(10)
    baseline.observe(5)
    values = [baseline.expect(network(), None, torch.tensor([[0.0, 2.0]]), step)[0][0, 0] for step in (1, 3, 5, 500)]
    assert values == pytest.approx([9, 5, 1, 1])


@pytest.mark.parametrize("decoder", ["attention", "guided"])
def test_attention_among_few_cities_is_the_fused_one(monkeypatch, decoder):
    def likelihood_and_gradient():
        found = search.log_likelihood(model(cities(2, 5)), every_tour(5)[:, ::7].expand(2, -1, -1), False)
        return found, gradient(model, found.sum())

    model = network(decoder=decoder, encoder="gat", graph="full")
    tabulated = likelihood_and_gradient()
    monkeypatch.setattr(decoders, "FEW_CITIES", 0)
    monkeypatch.setattr(encoders, "FEW_CITIES", 0)
    torch.testing.assert_close(tabulated, likelihood_and_gradient(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("has_starts", [False, True])
def test_the_likelihood_kept_while_drawing_is_that_of_scoring_the_tours_again(decoder, has_starts):
    model, points, uniforms = network(decoder=decoder), cities(2, 7), cities(2, 21)[..., 0].view(2, 3, 7)
    starts = search.spread_starts(model(points), 3) if has_starts else None
    tours, kept = search.draw(model(points), starts, uniforms)
    assert torch.equal(tours, search.construct(model(points), starts, uniforms))
    again = search.log_likelihood(model(points), tours, has_starts)
    found, expected = ((one, gradient(model, one.square().sum())) for one in (kept, again))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
