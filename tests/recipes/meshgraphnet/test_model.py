from dataclasses import replace

import numpy as np
import pytest
import torch
from flow_files import flow

from launcher_recipes.meshgraphnet import products
from launcher_recipes.meshgraphnet.config import ModelConfig
from launcher_recipes.meshgraphnet.graph import Geometry, join
from launcher_recipes.meshgraphnet.mesh import Mesh
from launcher_recipes.meshgraphnet.metrics import measure_wake
from launcher_recipes.meshgraphnet.model import MeshGraphNet, Normalizer
from launcher_recipes.meshgraphnet.operators import Operators

TYPES = [0, 4, 5, 6]
SMALL = ModelConfig(blocks=3, width=16, hidden_width=24, activation="silu", concat_trick=False)


def graph_of(trajectory, features="reference"):
    return Geometry(trajectory.mesh(), features, TYPES).graph(trajectory.velocity[1])


def build(config):
    torch.manual_seed(0)
    return MeshGraphNet(config, *Geometry.widths(config.features, TYPES), outputs=3)


def test_the_reference_model_has_the_published_size():
    assert sum(parameter.numel() for parameter in build(ModelConfig()).parameters()) == 2_332_419


def gradients_and_memory(config):
    model, saved = build(config), {}

    def keep(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        output = model(graph_of(flow()))
    return (output, torch.autograd.grad(output.square().mean(), list(model.parameters()))), sum(saved.values())


@pytest.mark.parametrize(
    "option",
    [{"concat_trick": True}, {"checkpoint_segments": 2}, {"checkpoint_segments": 9}, {"recompute_activations": True}],
)
def test_an_option_saves_memory_and_changes_no_result(option):
    expected, plain_bytes = gradients_and_memory(SMALL)
    found, saved_bytes = gradients_and_memory(replace(SMALL, **option))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-6)
    assert saved_bytes < 0.9 * plain_bytes


@pytest.mark.parametrize("is_recomputed", [False, True])
def test_products_as_convolutions_and_a_relu_in_place_change_no_result(monkeypatch, is_recomputed):
    config = ModelConfig(blocks=2, recompute_activations=is_recomputed)
    monkeypatch.setattr(products, "IS_MKL_SLOW", True)
    assert products.prefers_convolution(torch.ones(5, 128), torch.ones(128, 128))
    found, _ = gradients_and_memory(config)
    monkeypatch.setattr(products, "IS_MKL_SLOW", False)
    expected, _ = gradients_and_memory(ModelConfig(blocks=2, concat_trick=False, recompute_activations=True))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-5)


def test_graphs_in_a_batch_do_not_touch_each_other():
    model, graphs = build(SMALL), [graph_of(flow(0)), graph_of(flow(1)), graph_of(flow(0))]
    before = [tensor.clone() for tensor in graphs[2]]
    torch.testing.assert_close(model(join(graphs)), torch.cat([model(graph) for graph in graphs]))
    torch.testing.assert_close(list(graphs[2]), before)


@pytest.mark.parametrize("features", ["reference", "physics"])
def test_the_numbering_of_nodes_and_the_origin_do_not_matter(features):
    trajectory, model = flow(), build(replace(SMALL, features=features))
    # Shaken, so that no node lies exactly between two walls' nodes.
    rng = np.random.default_rng(0)
    points = trajectory.points + rng.uniform(-1e-3, 1e-3, trajectory.points.shape)
    order = rng.permutation(len(points))
    meshes = [
        Mesh(points, trajectory.cells, trajectory.node_type),
        Mesh(points[order] + [3, -1], np.argsort(order)[trajectory.cells], trajectory.node_type[order]),
    ]
    velocities = [trajectory.velocity[1], trajectory.velocity[1][order]]
    first, second = (model(Geometry(m, features, TYPES).graph(v)) for m, v in zip(meshes, velocities, strict=True))
    torch.testing.assert_close(second, first[order], rtol=1e-3, atol=1e-3)


def test_operators_are_exact_on_a_linear_field_and_bear_a_stray_node():
    mesh = flow().mesh()
    mesh = Mesh(np.concatenate([mesh.points, [[5, 5]]]), mesh.cells, np.append(np.zeros_like(mesh.node_type), 6))
    operators = Operators(mesh)
    gradient = operators.grad(mesh.points @ [2, -3]) / operators.area
    np.testing.assert_allclose(gradient[:-1], np.broadcast_to([2, -3], gradient[:-1].shape))
    assert np.isfinite(operators.potential_of(mesh.points)).all()  # though there is no outflow


def test_a_constant_feature_gives_no_nan():
    values = torch.stack([torch.full((1000,), 0.1), torch.zeros(1000), torch.linspace(0, 1e-5, 1000)], dim=1)
    normalizer = Normalizer(3)
    normalizer.fit(torch.stack([(values.double() ** power).sum(0) for power in range(3)]))
    torch.testing.assert_close(normalizer(values).std(0), torch.tensor([0.0, 0.0, 1.0]), atol=1e-3, rtol=0)
    assert normalizer(values + 1)[:, :2].abs().max() < 2


def test_the_wake_of_a_travelling_wave_and_of_a_drift():
    time, x = np.arange(200)[:, None], np.linspace(0, 1, 50)
    wave = np.stack([np.ones((200, 50)), 0.3 * np.sin(2 * np.pi * (0.037 * time - 3 * x))], axis=-1)
    wake = measure_wake(wave, np.ones(50))
    assert wake == (pytest.approx(0.037, rel=0.01), pytest.approx(0.3**2 / 4, rel=0.03), True)
    drift = np.stack([np.ones((200, 50)), np.exp(-time / 80) + 0 * x], axis=-1)
    assert not measure_wake(drift, np.ones(50)).sheds


def test_a_transformed_geometry_equals_one_built_anew():
    trajectory, rng = flow(), np.random.default_rng(0)
    mesh = replace(trajectory.mesh(), points=trajectory.points + rng.uniform(-1e-3, 1e-3, trajectory.points.shape))
    matrix = 0.7 * np.array([[0.8, 0.6], [0.6, -0.8]])
    quick = Geometry(mesh, "physics", TYPES).transformed(matrix)
    anew = Geometry(replace(mesh, points=mesh.points @ matrix), "physics", TYPES)
    torch.testing.assert_close(*(geometry.graph(trajectory.velocity[1]) for geometry in (quick, anew)))
