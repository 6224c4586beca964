from dataclasses import replace

import numpy as np
import pytest
import torch
from capture_files import write_colmap
from hypothesis import given
from hypothesis import strategies as st

from launcher_recipes.splat import adam, embedded, initializers, learned, sampling, tracer, unrolling, views
from launcher_recipes.splat.config import (
    EmbeddedConfig,
    ErrorConfig,
    InitializerConfig,
    MetaConfig,
    ModelConfig,
    ReplayConfig,
    SceneOptimizerConfig,
    SplatConfig,
)
from launcher_recipes.splat.evidence import Evidence
from launcher_recipes.splat.fitting import Fit, Start, Task
from launcher_recipes.splat.gaussians import MEAN, OPACITY, SCALE
from launcher_recipes.splat.model import Splatter, trained_parts
from launcher_recipes.splat.replay import Buffer, Episode

SMALL = EmbeddedConfig(size=[20, 20], views=[12, 12], points=[60, 60])


@pytest.fixture(scope="module")
def ball(tmp_path_factory):
    return sampling.read_input(write_colmap(tmp_path_factory.mktemp("ball"), 12), SplatConfig())


def start(capture, fill=0, **settings):
    config = ModelConfig(sh_degree=1, initializer=InitializerConfig(**settings))
    return initializers.initialize(capture, capture.context, config, 1000, fill, np.random.default_rng(0))


def prepared(capture, **settings):
    config = ModelConfig(sh_degree=1, views=2, optimizer=SceneOptimizerConfig(blocks=2, width=8, **settings))
    torch.manual_seed(0)
    optimizer = learned.LearnedOptimizer(config)
    torch.nn.init.normal_(optimizer.head.weight, std=0.1)
    return Task(capture, capture.context, 0, config), optimizer


def test_points_become_round_gaussians_as_wide_as_their_spacing(ball):
    gaussians = start(ball)
    distances = np.sort(np.linalg.norm(ball.points - ball.points[:, None], axis=2))[:, 1:4]
    np.testing.assert_allclose(gaussians[:, SCALE].exp().T, [np.sqrt(np.square(distances).mean(1))] * 3, 1e-4)
    np.testing.assert_allclose(gaussians[:, OPACITY].sigmoid(), 0.1, 1e-5)


def test_counts_filling_and_black_points(ball):
    assert [len(start(ball, fill=1, count=count)) for count in (1, 30, 200)] == [1, 30, 200]
    assert [len(start(ball, fill=fill)) for fill in (0.1, 9)] == [80 + 120, 80 + 1000]
    assert len(start(replace(ball, points=ball.points * np.r_[1e300, [1] * 79][:, None]))) == 79
    blackened = replace(ball, colours=ball.colours * (np.arange(80) >= 7)[:, None])
    assert [len(start(blackened, drop_black=drop)) for drop in (False, True)] == [80, 73]


def test_filling_keeps_to_the_limit_on_gaussians(ball, monkeypatch):
    monkeypatch.setattr(initializers, "MOST_GAUSSIANS", 100)
    assert len(start(ball, fill=9)) == 100


def test_adams_rates_suit_the_start_and_not_the_capture(ball):
    def rates(capture, **settings):
        config = ModelConfig(initializer=InitializerConfig(**settings))
        return adam.tuned(Task(capture, capture.context, 0, config), 10).rates

    bare = replace(ball, points=ball.points[:0])
    assert rates(ball) == rates(bare, name="ply", ply="a.ply") != rates(bare) == rates(ball, name="random")


@pytest.mark.parametrize("name", ["random", "network"])
def test_no_start_is_made_on_the_default_device(ball, name):
    optimizer = SceneOptimizerConfig(blocks=1, width=8, state="random")
    config = ModelConfig(views=1, initializer=InitializerConfig(name=name, count=9, width=4), optimizer=optimizer)
    model, task = Splatter(config, trained_parts(config)), Task(ball, ball.context, 0, config)
    with torch.device("meta"):
        fit = task.run(model.optimizer, task.begin(model.optimizer, model.start(task, 9)), 1)
    assert fit.gaussians.isfinite().all()


def test_trying_depths_brings_random_points_to_the_surface(ball):
    def distance(depths):
        gaussians = start(ball, name="random", depths=depths).numpy()
        points = gaussians[gaussians[:, 11] > -1.5, MEAN] * ball.unit + ball.origin
        return np.median(abs(np.linalg.norm(points, axis=1) - 1))

    assert distance(32) < 0.25 * distance(1)


def test_adam_is_torchs(ball):
    optimizer = adam.Adam(adam.Rates(0, *[0.01] * 5, 1, 1, 0.1, 0.001), horizon=3)
    fit = Fit(start(ball), optimizer.begin(Start(start(ball)), 0), 0)
    parameter = start(ball).requires_grad_()
    theirs = torch.optim.Adam([parameter], 0.01, eps=adam.EPSILON)
    for step in range(3):
        parameter.grad = torch.randn_like(parameter)
        theirs.step()
        fit = Fit(*optimizer.advance(fit, Evidence(parameter.grad, None, ball.cameras)), step + 1)
    torch.testing.assert_close(fit.gaussians[:, 3:], parameter.detach()[:, 3:])


@pytest.mark.parametrize("update", ["gains", "reference"])
@pytest.mark.parametrize("skips", [True, False])
def test_unseen_gaussians_are_left_alone_if_asked(ball, update, skips):
    task, optimizer = prepared(ball, update=update, skip_unseen=skips, state="random", state_scale=0.5)
    gaussians = start(ball)
    gaussians[0, MEAN] = torch.tensor([0, 50, 0])
    first = task.begin(optimizer, Start(gaussians))
    last = task.run(optimizer, first, 2)
    assert float(first.memory["state"].std()) == pytest.approx(0.5, abs=0.05)
    assert torch.equal(last.gaussians[0], gaussians[0]) == skips
    assert torch.equal(last.memory["state"][0], first.memory["state"][0]) == skips
    assert (last.gaussians[1:] != gaussians[1:]).any(1).all()


@pytest.mark.parametrize("name", ["gains", "reference", "adam"])
def test_one_nan_does_not_spread(ball, name):
    task, optimizer = prepared(ball, update="gains" if name == "adam" else name)
    optimizer, gaussians = adam.tuned(task, 3) if name == "adam" else optimizer, start(ball)
    gaussians[0] = torch.nan
    assert task.run(optimizer, task.begin(optimizer, Start(gaussians)), 3).gaussians[1:].isfinite().all()


def test_fused_attention_gives_the_same():
    x, neighbours, distances = torch.randn(30, 8), torch.randint(30, (30, 4)), torch.rand(30, 4)
    block = learned.Block(SceneOptimizerConfig(width=8, heads=2))
    fused, block.is_fused = block(x, neighbours, distances), False
    torch.testing.assert_close(block(x, neighbours, distances), fused)


def test_neighbours_are_searched_at_their_interval(ball, monkeypatch):
    task, optimizer = prepared(ball, refresh_every=3)
    searches, nearest = [], learned.nearest
    monkeypatch.setattr(learned, "nearest", lambda *given: searches.append(1) or nearest(*given))
    task.run(optimizer, task.begin(optimizer, Start(start(ball))), 7)
    assert len(searches) == 3


def test_the_meta_loss_discounts_and_penalises_a_rise(ball):
    task, optimizer = prepared(ball)
    fit, errors = task.begin(optimizer, Start(start(ball))), []
    for steps in range(4):
        image = task.render(task.run(optimizer, fit, steps).gaussians, 0)
        errors.append(2 * float((image - ball.view(0, "cpu").photo)[..., :3].square().mean()))
    rises = np.diff(errors).clip(min=0).sum()
    config = MetaConfig(discount=0.5, rise=3, loss=ErrorConfig(l1=0, ssim=0, mse=2))
    expected = (errors[3] + 0.5 * errors[2] + 0.25 * errors[1] + 3 * rises) / 1.75
    assert rises > 0 and unrolling.unroll(task, optimizer, fit, [0], 3, config).loss.item() == pytest.approx(
        expected, 1e-4
    )


def test_the_views_of_a_step(ball):
    def chosen(order, step):
        return views.of_step(ball, list(range(12)), ModelConfig(views=3, view_order=order), 0, step)

    assert chosen("all", 0) == list(range(12)) and chosen("sequential", 5) == [3, 4, 5]
    assert sorted(view for step in range(4) for view in chosen("random", step)) == list(range(12))
    assert chosen("random", 0) != chosen("random", 4)
    assert all(np.ptp(chosen("neighbouring", step)) <= 3 < 8 <= np.ptp(chosen("farthest", step)) for step in range(9))


@given(
    st.sampled_from(["random", "neighbouring", "farthest"]), st.integers(1, 12), st.integers(1, 12), st.integers(0, 9)
)
def test_the_sampler_keeps_context_targets_and_held_out_views_apart(ball, sampler, most, most_targets, seed):
    config = MetaConfig(sampler=sampler, context_views=most, target_views=most_targets)
    context, targets = views.for_training(ball, config, np.random.default_rng(seed))
    assert 0 < len(context) <= most and 0 < len(targets) <= most_targets
    assert len({*context, *targets, *ball.held_out}) == len(context + targets + ball.held_out)


def test_rollouts_grow_and_old_scenes_leave():
    buffer, rng = (
        Buffer(ReplayConfig(size=1, share=1, rollout=[1, 9], rollout_growth=8, max_age=10)),
        np.random.default_rng(0),
    )
    assert [max(buffer.rollout_steps(step, rng) for _ in range(99)) for step in (1, 5, 99)] == [1, 5, 9]
    for age in (9, 10):
        buffer.put(0, Episode(0, [0], [1], 0, Fit(torch.zeros(1, 14), {}, age)))
        assert (buffer.draw(rng)[1] is None) == (age == 10)


def test_the_tracer_hits_a_ball_and_a_box_where_they_are():
    solids = np.zeros(2, tracer.SOLID)
    solids["centre"], solids["inverse"], solids["is_box"] = [[5, 0, 0], [0, 9, 0]], np.eye(3) / 2, [False, True]
    found = tracer.trace(
        solids, np.array([0.0, 0, 1]), 0.5, np.zeros(3), np.array([[1, 0.3, 0], [0.2, 1, 0], [0, 0, 1]])
    )
    assert np.linalg.norm(found[0, 4] * np.array([1, 0.3, 0]) - (5, 0, 0)) == pytest.approx(2)
    assert found[1, 4] == pytest.approx(7) and found[:, 3].tolist() == [1, 1, 0]


def test_procedural_points_agree_with_the_photos_and_splits_differ():
    capture = embedded.scene(replace(SMALL, size=[64, 64]), "val", 2)
    pixels, _, is_seen = capture.cameras[5].project(capture.points)
    seen = capture.photos[5][tuple(pixels[is_seen, ::-1].T.astype(int))][:, :3] / 255
    assert np.median(abs(seen - capture.colours[is_seen])) < 0.5 * np.median(abs(seen[::-1] - capture.colours[is_seen]))
    first, again, other = (embedded.scene(SMALL, split, 0).photos[0].tobytes() for split in ("val", "val", "test"))
    assert first == again != other
