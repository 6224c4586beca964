import inspect
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from launcher import UserError
from launcher_recipes.splat import blending, harmonics, losses, plain, projection, rasteriser, renderers, sweep
from launcher_recipes.splat.cameras import Camera, facing, pixel_centres
from launcher_recipes.splat.gaussians import HARMONICS, MEAN, OPACITY, ROTATION, SCALE, axes, columns, turns

CPU = torch.device("cpu")
COMPILED, PLAIN = renderers.choose("cpu", CPU), renderers.choose("torch", CPU)


def scene(count, degree=3, size=0.1, seed=0):
    """Some lie behind the camera or far outside its view, some are opaque, and some have negative colours."""
    gaussians = torch.randn(count, columns(degree), generator=torch.Generator().manual_seed(seed))
    gaussians[:, SCALE] = 0.6 * gaussians[:, SCALE] + np.log(size)
    gaussians[:, OPACITY] *= 4
    return gaussians


def camera(width=37, height=35):
    rotation = facing(np.array([0.1, 0.2, 1]), np.array([0.1, 1, 0]))
    return Camera(
        rotation, np.array([-0.2, -0.4, -2]), 1.0 * width, 1.1 * width, 0.4 * width, 0.55 * height, width, height
    )


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


def by_the_book(gaussians, view):
    """One Gaussian at a time over every pixel. Returns the image and each Gaussian's weights."""
    centres, covariances, depths = (part.numpy() for part in plain.project(gaussians, view))
    colours = harmonics.shade(gaussians[:, HARMONICS], gaussians[:, MEAN] - torch.tensor(view.position)).numpy()
    weights = np.zeros((len(gaussians), view.height, view.width))
    light, is_done = np.ones(weights.shape[1:]), np.zeros(weights.shape[1:], bool)
    for n in (n for n in np.argsort(depths) if depths[n] > 0.01):
        offsets = pixel_centres(view.width, view.height) - centres[n]
        alpha = np.exp(-0.5 * (offsets @ np.linalg.inv(covariances[n]) * offsets).sum(2))
        alpha = np.minimum(alpha * float(gaussians[n, OPACITY].sigmoid()), 0.99)
        alpha[alpha < 1 / 255] = 0
        is_done |= light * (1 - alpha) < 1e-4
        weights[n] = alpha * light * ~is_done
        light *= 1 - alpha
    assert is_done.any()
    return np.einsum("nhw,nc->hwc", weights, np.column_stack([colours, np.ones(len(colours))])), weights


@pytest.mark.parametrize("renderer", [COMPILED, PLAIN], ids=["compiled", "plain"])
def test_images_and_weighted_sums_match_a_brute_force(renderer):
    gaussians, maps = scene(200, size=0.25).double(), noise(35, 37, 2).double()
    expected, weights = by_the_book(gaussians, camera())
    image, pull_back = renderer(gaussians, camera(), 2)
    np.testing.assert_allclose(image, expected, atol=2e-5)
    result = pull_back(torch.cat([torch.zeros_like(image), maps], 2))
    np.testing.assert_allclose(result[:, -2:], np.einsum("nhw,hwc->nc", weights, maps.numpy()), atol=2e-4)
    assert not result[:, :-2].any()


@given(
    st.integers(0, 3), st.integers(1, 70), st.integers(1, 70), st.sampled_from([0.005, 0.1, 0.5]), st.integers(0, 99)
)
def test_the_written_gradient_is_autograds(degree, width, height, size, seed):
    gaussians, view, pull = scene(40, degree, size, seed), camera(width, height), noise(height, width, 4)
    (image, pull_back), (expected, oracle) = COMPILED(gaussians, view, 0), PLAIN(gaussians.double(), view, 0)
    # A pixel may fall to either side of the threshold on alpha, so such pixels send no gradient.
    is_alike = ((image - expected).abs() < 2e-5).all(2, keepdim=True)
    assert (~is_alike).sum() <= 1
    found, wanted = pull_back(pull * is_alike), oracle((pull * is_alike).double())
    for part in (MEAN, SCALE, ROTATION, OPACITY, HARMONICS):
        assert (found - wanted)[:, part].norm() <= 1e-3 * wanted[:, part].norm() + 1e-5


def test_no_bit_depends_on_the_number_of_threads():
    gaussians, results = scene(2 * rasteriser.GAUSSIANS_PER_JOB + 1, 1, 0.02), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        image, pull_back = COMPILED(gaussians, camera(60, 100), 1)
        results.append((image, pull_back(noise(100, 60, 5))))
    assert all(map(torch.equal, *results))


def test_compiled_code_is_cached():
    COMPILED(scene(3), camera(), 0)[1](noise(35, 37, 4))
    for kernel in (projection.project, projection.project_backward, blending.blend, blending.blend_backward):
        assert all(kernel._cache.load_overload(signature, kernel.targetctx) for signature in kernel.signatures)
        assert len(kernel.signatures) == 1


@pytest.mark.parametrize("renderer", [COMPILED, PLAIN], ids=["compiled", "plain"])
def test_a_gaussian_that_is_not_finite_spoils_nothing(renderer):
    sound = scene(50)
    broken = torch.cat([sound, sound[:1].repeat(5, 1)])
    broken[50:, MEAN], broken[50:, OPACITY] = 0, 1
    broken[range(50, 55), [0, 4, 7, 10, 30]] = torch.nan
    (image, pull_back), (expected, oracle) = renderer(broken, camera(), 0), renderer(sound, camera(), 0)
    torch.testing.assert_close(image, expected)
    torch.testing.assert_close(pull_back(noise(35, 37, 4)), torch.cat([oracle(noise(35, 37, 4)), torch.zeros(5, 59)]))


@pytest.mark.parametrize("renderer", [COMPILED, PLAIN], ids=["compiled", "plain"])
def test_an_empty_view_has_no_gradient(renderer):
    gaussians = scene(5).index_fill(1, torch.tensor([2]), -9).requires_grad_()
    image = renderers.render(renderer, gaussians, camera())
    image.sum().backward()
    assert not image.any() and not gaussians.grad.any()


def test_axes_and_turns_follow_scipys_rotations():
    gaussians = scene(5).double()
    rotations = Rotation.from_quat(gaussians[:, [7, 8, 9, 6]].numpy())
    np.testing.assert_allclose(axes(gaussians).mT, rotations.as_matrix(), atol=1e-12)
    gaussians[:, ROTATION] += 1e-4 * turns(gaussians)[:, 1]
    np.testing.assert_allclose(
        axes(gaussians).mT, (rotations * Rotation.from_rotvec([0, 1e-4, 0])).as_matrix(), atol=1e-9
    )


def test_ssim_and_its_gradient():
    x, y = (noise(2, 1, 9, 14, 3).double().sigmoid()).unbind()
    blur = partial(ndimage.gaussian_filter, sigma=1.5, radius=5, mode="constant", axes=(1, 2))
    a, b = blur(x), blur(y)
    expected = (2 * a * b + 1e-4) * (2 * (blur(x * y) - a * b) + 9e-4)
    expected /= (a * a + b * b + 1e-4) * (blur(x * x) - a * a + blur(y * y) - b * b + 9e-4)
    assert float(losses.ssim(x, y)) == pytest.approx(expected.mean(), abs=1e-6)
    assert torch.autograd.gradcheck(lambda image: losses.ssim(image, y), x.requires_grad_(), fast_mode=True)


@pytest.fixture
def gsplat():
    return pytest.importorskip("gsplat")


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def gsplat_projection(means, quats, scales, viewmats, intrinsics, width, height, **options):
    from gsplat.cuda import _torch_impl

    covariances, _ = _torch_impl._quat_scale_to_covar_preci(quats, scales, compute_preci=False)
    found = _torch_impl._fully_fused_projection(means, covariances, viewmats, intrinsics, width, height, **options)
    return [part[0] for part in found[1:4]]


def test_harmonics_match_gsplats(gsplat):
    from gsplat.cuda._torch_impl import _spherical_harmonics

    coefficients, directions = noise(100, 16, 3), scene(100)[:, MEAN]
    for degree in range(4):
        expected = (_spherical_harmonics(degree, directions, coefficients) + 0.5).clamp(min=0)
        torch.testing.assert_close(
            harmonics.shade(coefficients[:, : (degree + 1) ** 2].flatten(1), directions), expected
        )


def test_the_gsplat_back_end_and_our_projection_agree_with_gsplats_own(gsplat, monkeypatch):
    """gsplat blends only on a GPU. Here its own projection runs on what we pass, and a dense sum blends."""
    signature, gaussians, view = inspect.signature(gsplat.rasterization), scene(60), camera()

    def on_the_cpu(**given):
        signature.bind(**given)
        names = ("means", "quats", "scales", "viewmats", "Ks", "width", "height")
        options = {name: given[name] for name in ("eps2d", "near_plane")}
        centres, depths, conics = gsplat_projection(*(given[name] for name in names), **options)
        ours, is_ahead = plain.project(spoiled, view), (depths > 0.1) & spoiled.isfinite().all(1)
        inverses = ours.covariances.double().inverse().flatten(1)[:, [0, 1, 3]].float()
        for found, expected in ((ours.centres, centres), (ours.depths, depths), (inverses, conics)):
            torch.testing.assert_close(found[is_ahead], expected[is_ahead], rtol=1e-3, atol=1e-4)
        order = depths.argsort()[depths.sort().values > given["near_plane"]]
        dx, dy = (torch.tensor(pixel_centres(view.width, view.height)).float()[:, :, None] - centres[order]).unbind(3)
        a, b, c = conics[order].T
        alphas = (given["opacities"][order] * (-0.5 * (a * dx * dx + c * dy * dy) - b * dx * dy).exp()).clamp(max=0.99)
        alphas = alphas * (alphas >= 1 / 255)
        weights = alphas * (1 - alphas).cumprod(2) / (1 - alphas)
        return (weights @ given["colors"][order])[None], weights.sum(2, keepdim=True)[None], {}

    monkeypatch.setattr(gsplat, "rasterization", on_the_cpu)
    spoiled = torch.cat([gaussians, torch.full_like(gaussians[:1], torch.nan)])
    image, pull_back = renderers.by_autograd(renderers.with_gsplat, spoiled, view, 3)
    expected, oracle = COMPILED(spoiled, view, 3)
    torch.testing.assert_close(image, expected, rtol=0, atol=5e-3)
    wanted = oracle(noise(35, 37, 7))
    assert (pull_back(noise(35, 37, 7)) - wanted).norm() < 0.01 * wanted.norm()


def test_the_deterministic_mode_does_without_gsplat(gsplat, deterministic):
    cuda = torch.device("cuda")
    assert renderers.choose("auto", cuda).args == (plain.render,)
    with pytest.raises(UserError, match="do not repeat"):
        renderers.choose("gsplat", cuda)
    torch.use_deterministic_algorithms(False)
    assert renderers.choose("auto", cuda).args == (renderers.with_gsplat,)


def test_the_deterministic_look_up_is_grid_samples(deterministic):
    image, pixels = noise(5, 7, 3).requires_grad_(), np.random.default_rng(0).uniform(-3, 10, (40, 6, 2))
    found = sweep.look_up(image, pixels)
    torch.use_deterministic_algorithms(False)
    expected = sweep.look_up(image, pixels)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(one, image, noise(40, 6, 3)) for one in (found, expected)))


def test_gsplat_is_refused_without_a_gpu():
    with pytest.raises(UserError, match="needs an NVIDIA GPU"):
        renderers.choose("gsplat", CPU)
