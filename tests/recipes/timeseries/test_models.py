import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from launcher_recipes.timeseries import filling, realism
from launcher_recipes.timeseries.config import ModelConfig, SampleConfig
from launcher_recipes.timeseries.controls import Control, autocovariance, steer
from launcher_recipes.timeseries.diffusion_ts import DATA_SCALE, DiffusionTS, GuidedSampler, strongest_waves
from launcher_recipes.timeseries.gaussian import Gaussian, column_groups, fit_baseline, fit_prior
from launcher_recipes.timeseries.masks import pattern_mask
from launcher_recipes.timeseries.metrics import GaussianSampler, crps
from launcher_recipes.timeseries.model import ResidualModel, ResidualSampler
from launcher_recipes.timeseries.series import Series, calendar_of

WINDOW = 8
NO_FLOOR = np.full(2, -np.inf)


def series(values):
    return Series(values, calendar_of(None, len(values)))


def autoregression(rows, memory=0.9, seed=0):
    """Two correlated columns of variance 1."""
    steps = np.random.default_rng(seed).standard_normal((rows, 2)) @ [[1, 0.8], [0, 0.6]] * np.sqrt(1 - memory**2)
    for row in range(1, rows):
        steps[row] += memory * steps[row - 1]
    return steps


TRAIN = autoregression(6000)
GAUSSIAN = fit_baseline(series(TRAIN), WINDOW)


@given(st.integers(0, 999), st.floats(0.1, 1))
def test_conditioning_agrees_with_the_textbook_formula(seed, share):
    rng = np.random.default_rng(seed)
    values, hidden = TRAIN[seed : seed + WINDOW], rng.random((WINDOW, 2)) < share
    posterior = GAUSSIAN.condition(np.where(hidden, np.nan, values), first=rng.random(hidden.shape) < 0.3)
    covariance, h = np.linalg.inv(GAUSSIAN.precisions[0]), hidden.ravel()
    gain = covariance[h][:, ~h] @ np.linalg.inv(covariance[~h][:, ~h])
    expected = GAUSSIAN.mean[hidden] + gain @ (values - GAUSSIAN.mean)[~hidden]
    left = covariance[h][:, h] - gain @ covariance[~h][:, h]
    np.testing.assert_allclose(posterior.mean[hidden], expected, atol=1e-8)
    np.testing.assert_allclose(posterior.std[hidden] ** 2, left.diagonal(), atol=1e-8)
    colours = np.array([posterior.colour(unit.reshape(WINDOW, 2))[hidden] for unit in np.eye(2 * WINDOW)])
    np.testing.assert_allclose(colours.T @ colours, left, atol=1e-8)
    white = rng.standard_normal(hidden.shape) * hidden
    np.testing.assert_allclose(posterior.whiten(posterior.colour(white)), white, atol=1e-8)


def test_the_prior_is_found_through_real_gaps():
    gappy = np.where(np.random.default_rng(1).random(TRAIN.shape) < 0.3, np.nan, TRAIN)
    prior, _ = fit_prior(series(gappy), series(autoregression(300, seed=1)), WINDOW)
    hidden = np.where(np.arange(WINDOW)[:, None] == 4, np.nan, np.zeros((WINDOW, 2)))
    assert prior.condition(hidden).std[4] == pytest.approx([np.sqrt(0.19 / 1.81)] * 2, rel=0.12)


def test_a_wide_table_is_cut_into_groups_of_related_columns():
    rng = np.random.default_rng(0)
    values = np.tile(rng.standard_normal((300, 2)), 3) + 0.1 * rng.standard_normal((300, 6))
    assert sorted(sorted(group) for group in column_groups(values, 256)) == [[0, 2, 4], [1, 3, 5]]
    grouped = Gaussian.fit(values, 4, [np.array([0, 2, 4]), np.array([1, 3, 5])], np.full(6, 1e-3), 0)
    given = np.where(np.arange(6) < 2, np.nan, values[:4])
    np.testing.assert_allclose(grouped.condition(given).mean, values[:4], atol=0.4)


def test_an_untrained_residual_model_is_the_gaussian():
    sampler = ResidualSampler(ResidualModel(ModelConfig(), WINDOW, 2), GAUSSIAN, SampleConfig())
    blank = series(np.full((WINDOW, 2), np.nan)).windows(np.zeros(5, int), WINDOW)
    with torch.no_grad():
        ours = sampler.draw(blank, np.random.default_rng(0))
    np.testing.assert_allclose(ours, GaussianSampler(GAUSSIAN).draw(blank, np.random.default_rng(0)))


def test_a_long_draw_has_no_seams():
    blank = series(np.full((60, 2), np.nan))
    draws = filling.draw(GaussianSampler(GAUSSIAN), blank, 300, NO_FLOOR, np.random.default_rng(0))
    np.testing.assert_allclose(np.diff(draws, axis=1).std((0, 2)), np.sqrt(0.2), rtol=0.2)


def test_a_long_gap_is_bridged_from_both_ends_above_the_training_range():
    walk = np.random.default_rng(0).standard_normal((4000, 2)).cumsum(0)
    sampler = GaussianSampler(fit_baseline(series(walk), WINDOW))
    top = walk.max()
    values = np.concatenate([np.full((20, 2), top), np.full((40, 2), np.nan), np.full((20, 2), top + 40)])
    centre, spread = filling.estimate(sampler, series(values), 4, np.random.default_rng(0))
    np.testing.assert_allclose(centre[20:60, 0], top + np.linspace(1, 39, 40), atol=8)
    assert spread[40, 0] > 2 * spread[20, 0] > 0


@given(st.integers(1, 40), st.floats(0, 1), st.integers(1, 5), st.integers(0, 99))
def test_any_series_comes_back_whole(rows, share, overlap, seed):
    rng = np.random.default_rng(seed)
    gaps = np.repeat(rng.random((rows, 2)) < share, rng.integers(1, 9, rows), axis=0)[:rows]
    given, sampler = series(TRAIN[:rows]).hiding(gaps), GaussianSampler(GAUSSIAN)
    centre, spread = filling.estimate(sampler, given, overlap, rng)
    for filled in (centre, *filling.draw(sampler, given, 2, NO_FLOOR, rng)):
        assert np.isfinite(filled).all()
        np.testing.assert_array_equal(filled[~gaps], TRAIN[:rows][~gaps])
    np.testing.assert_array_equal(spread > 0, gaps)


def test_diffusion_ts_has_the_published_size():
    model = DiffusionTS(ModelConfig(name="diffusion_ts", width=64, encoder_blocks=3, decoder_blocks=2), 24, 7)
    assert sum(parameter.numel() for parameter in model.parameters()) == 353_531


def test_the_season_is_the_strongest_waves():
    time = torch.arange(24) * 2 * torch.pi / 24
    strong = 3 * torch.sin(2 * time) + 2 * torch.cos(5 * time)
    found = strongest_waves((strong + 0.5 * torch.sin(7 * time) + 9)[None, :, None])
    torch.testing.assert_close(found[0, :, 0], strong, atol=1e-4, rtol=0)


class ExactDenoiser(DiffusionTS):
    """The best possible denoiser of windows whose cells are all one N(0, 1) number."""

    def forward(self, noisy, levels):
        signal, cells, variance = self.signal[levels, None, None], noisy[0].numel(), DATA_SCALE**-2
        level = signal.sqrt() * variance * noisy.sum((1, 2), keepdim=True) / (signal * variance * cells + 1 - signal)
        return level.expand_as(noisy)


@pytest.mark.parametrize("sampler", ["ddim", "ancestral"])
def test_both_samplers_reach_the_data_and_guidance_reaches_the_known_cells(sampler):
    model, rng = ExactDenoiser(ModelConfig(diffusion_steps=200), 4, 1), np.random.default_rng(0)
    blank = series(np.full((4, 1), np.nan)).windows(np.zeros(2000, int), 4)
    free = GuidedSampler(model, SampleConfig(sampler=sampler, steps=100)).draw(blank, rng)
    assert (free.mean(), free.std()) == (pytest.approx(0, abs=0.1), pytest.approx(1, rel=0.1))
    blank.values[:, 0] = 2.5

    def miss(step_size):
        config = SampleConfig(sampler=sampler, steps=100, step_size=step_size)
        return np.abs(GuidedSampler(model, config).draw(blank, rng)[:, 3] - 2.5).mean()

    assert miss(0.05) < 0.7 * miss(0)


def test_crps_agrees_with_that_of_a_normal_distribution():
    draws, truth = np.random.default_rng(0).standard_normal((4, 50_000)), 0.7
    expected = truth * (2 * norm.cdf(truth) - 1) + 2 * norm.pdf(truth) - np.pi**-0.5
    assert crps(draws, np.full(50_000, truth)).mean() == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(
    ("pattern", "share"), [("point10", 0.1), ("point50", 0.5), ("subsequence", 0.5), ("block", 0.5)]
)
def test_each_pattern_hides_the_benchmarks_share(pattern, share):
    rng = np.random.default_rng(0)
    assert np.mean([pattern_mask(pattern, 48, 7, rng) for _ in range(300)]) == pytest.approx(share, abs=0.025)


def test_the_scores_tell_a_good_imitation_from_noise():
    real, good = (autoregression(2400, seed=seed).reshape(-1, WINDOW, 2) for seed in (1, 2))
    ours, noise = realism.scores(real, good), realism.scores(real, np.random.default_rng(0).standard_normal(real.shape))
    assert ours["discriminative"] < 0.15 < 0.35 < noise["discriminative"]
    assert ours["predictive"] < noise["predictive"]
    assert noise["correlation"] == pytest.approx(0.08, abs=0.01)


def test_steering_moves_neighbours_and_related_columns_as_the_data_does():
    covariance, free = autocovariance(TRAIN, 48), np.zeros((1, 41, 2))
    for weight in (1, 0.3):
        (moved,) = steer(free, [Control("", range(20, 21), 0, 2.0, weight)], covariance, NO_FLOOR)
        expected = 2 * weight * np.array([[0.9, 0.72], [1, 0.8], [0.9, 0.72]])
        np.testing.assert_allclose(moved[19:22], expected, rtol=0.05)
        assert moved[20, 0] == pytest.approx(2 * weight)


@given(st.integers(0, 999))
def test_controls_that_can_be_met_are_met_above_the_floor(seed):
    rng = np.random.default_rng(seed)
    witness = TRAIN[seed : seed + 30].clip(min=0)
    spans = [range(start, start + length) for start, length in rng.integers([0, 1], [15, 15], (4, 2))]
    controls = [Control("", rows, i % 2, witness[rows, i % 2].mean(), 1) for i, rows in enumerate(spans)]
    steered = steer(rng.random((3, 30, 2)), controls, autocovariance(TRAIN, WINDOW), np.zeros(2))
    assert steered.min() >= 0
    for control in controls:
        assert steered[:, control.rows, control.column].mean(1) == pytest.approx(control.mean, rel=0.005, abs=1e-5)
