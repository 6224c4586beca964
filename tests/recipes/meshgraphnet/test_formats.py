import gzip
import json
import tracemalloc
from dataclasses import replace
from pathlib import Path

import meshio
import numpy as np
import pytest
from flow_files import (
    SHARED,
    TINY,
    flow,
    in_space,
    needs_shared,
    without_pressure,
    write_dataset,
    write_frame,
    write_frames,
    write_meta,
    write_records,
    write_series,
)
from hypothesis import given
from hypothesis import strategies as st

from launcher import UserError
from launcher_recipes.meshgraphnet.config import FlowDataConfig
from launcher_recipes.meshgraphnet.data import Splits
from launcher_recipes.meshgraphnet.formats import read_trajectory
from launcher_recipes.meshgraphnet.mesh import NodeType
from launcher_recipes.meshgraphnet.records import read_records
from launcher_recipes.meshgraphnet.trajectory import FIELDS


def assert_same_flow(found, expected):
    for name in FIELDS:
        np.testing.assert_allclose(getattr(found, name)[:], getattr(expected, name)[:], rtol=2e-7)  # text rounds


def splits_of(path):
    return Splits(FlowDataConfig(path=str(path)))


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 12)), min_size=1, max_size=3))
def test_records_of_any_length_read_back(shapes):
    flows = [replace(flow(i), velocity=flow(i).velocity[:n], pressure=flow(i).pressure[:n]) for i, n in shapes]
    write_meta(".")
    write_records("any.tfrecord", flows)
    for found, expected in zip(read_records(Path("any.tfrecord")), flows, strict=True):
        assert_same_flow(found, expected)
        np.testing.assert_array_equal(found.velocity[found.frames - 1], expected.velocity[-1])


@given(st.data())
def test_no_cut_or_changed_byte_of_a_record_goes_unnoticed(data):
    write_meta(".")
    write_records(path := Path("one.tfrecord"), [flow(2, 2)])
    content = bytearray(path.read_bytes())
    place = data.draw(st.integers(0, 20) | st.integers(0, len(content) - 1))
    content[place] ^= data.draw(st.integers(1, 255))
    path.write_bytes(data.draw(st.sampled_from([content, content[:place]])))
    with pytest.raises(UserError, match=r"one\.tfrecord"):
        list(read_records(path))


def edit_meta(change):
    def edit(folder):
        meta = json.loads((folder / "meta.json").read_text())
        change(meta["features"])
        (folder / "meta.json").write_text(json.dumps(meta))

    return edit


def rewrite(name, change):
    return lambda folder: (folder / name).write_bytes(change((folder / name).read_bytes()))


def with_flow(**changes):
    return lambda folder: write_records(
        folder / "valid.tfrecord", [replace(flow(), **{k: v(flow()) for k, v in changes.items()})]
    )


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (rewrite("train.tfrecord", lambda content: content[:-100]), "train.tfrecord is truncated in record 1"),
        (rewrite("test.tfrecord", lambda content: content[:-1]), "test.tfrecord is truncated in record 0"),
        (rewrite("valid.tfrecord", lambda content: b""), "valid.tfrecord is empty"),
        (rewrite("train.tfrecord", gzip.compress), "not an uncompressed TFRecord"),
        (rewrite("meta.json", lambda content: content[:-9]), "not a valid meta.json"),
        (lambda folder: (folder / "meta.json").unlink(), "meta.json does not exist"),
        (lambda folder: (folder / "train.tfrecord").unlink(), "no train.tfrecord"),
        (edit_meta(lambda features: features.pop("velocity")), "velocity"),
        (edit_meta(lambda features: features["mesh_pos"].update(shape=[1, -1, 3])), "2D"),
        (with_flow(velocity=lambda one: one.velocity[:, 1:]), "bytes of velocity"),
        (with_flow(velocity=lambda one: one.velocity * np.nan), "node 0 in frame 0 is not finite"),
        (with_flow(cells=lambda one: one.cells + 1), "numbered from 0"),
        (with_flow(points=lambda one: one.points * 0), "no area"),
    ],
)
def test_a_bad_dataset_is_refused_before_any_folder_is_made(cli, spoil, named):
    spoil(write_dataset("data"))
    assert named in cli(*TINY, "data.path=data", status=2).err
    assert not Path("runs").exists()


def test_a_file_that_changes_is_read_again():
    folder = write_dataset("data")
    assert splits_of(folder)["val"][0].frames == 2
    write_records(folder / "valid.tfrecord", [flow(1, 5)])
    assert splits_of(folder)["val"][0].frames == 5


def test_memory_does_not_grow_with_the_dataset():
    long = replace(flow(), velocity=np.tile(flow().velocity, (30, 1, 1)), pressure=np.tile(flow().pressure, (30, 1)))

    def peak(count):
        write_meta(folder := Path(str(count)))
        write_records(folder / "train.tfrecord", [long] * count)
        tracemalloc.start()
        frames = sum(len(one.velocity[3:5]) for one in splits_of(folder)["train"])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert frames == 2 * count
        return peak

    assert peak(40) < 1.2 * peak(4)


@pytest.mark.parametrize("data_format", ["HDF", "XML"])
def test_an_xdmf_series(data_format):
    write_series("a folder/flow.xdmf", flow(), data_format)
    found = read_trajectory(Path("a folder/flow.xdmf"))
    assert_same_flow(found, flow())
    assert found.dt == pytest.approx(0.01)


def test_frames_come_in_the_order_of_their_numbers_whatever_else_is_in_the_folder():
    write_frames("frames", flow())
    for stray in ("._run7_0.vtu", ".DS_Store", "run7.pvd"):
        Path("frames", stray).write_text("no frame")
    Path("frames/run7_3.vtu").rename("frames/RUN7_003.VTU")
    assert_same_flow(read_trajectory(Path("frames")), flow())


@pytest.mark.parametrize(
    "names",
    ["Velocity", "f_12", ("velocity_x", "velocity_y"), ("Velocity:0", "Velocity:1"), ("u", "v"), ("Ux", "Uy")],
)
def test_the_velocity_by_its_usual_names(names):
    velocity = flow().velocity[3]
    fields = {names: in_space(velocity)} if isinstance(names, str) else dict(zip(names, velocity.T.copy(), strict=True))
    write_frame("frame.vtu", flow(), fields | {"normals": in_space(flow().points)})
    np.testing.assert_array_equal(read_trajectory(Path("frame.vtu")).velocity, velocity[None])


def test_an_unusual_name_is_asked_for():
    write_frame("frame.vtu", flow(), {"Strömung": in_space(flow().velocity[3]), "node_type": flow().node_type * 0})
    with pytest.raises(UserError, match=r"Strömung.*data\.velocity_field"):
        read_trajectory(Path("frame.vtu"))
    found = read_trajectory(Path("frame.vtu"), "Strömung")
    np.testing.assert_array_equal(found.velocity[0], flow().velocity[3])
    assert found.types == (0,)


def test_frames_that_are_no_trajectory():
    write_series("uneven.xdmf", flow(1, 5), times=[0, 1, 2, 4, 5])
    write_series("orphan.xdmf", flow())
    Path("orphan.h5").unlink()
    write_frames("remeshed", flow(1, 5))
    write_frame("remeshed/run7_4.vtu", flow(), {"U": in_space(flow().velocity[0])})
    write_frames("mixed", flow(1, 5))
    write_frame("mixed/other_2.vtu", flow(), {})
    write_frames("gap", flow(1, 5))
    Path("gap/run7_2.vtu").unlink()
    meshio.Mesh(np.eye(4, 3), [("tetra", [[0, 1, 2, 3]])]).write("solid.vtu")
    for name in ("junk.vtu", "junk.xdmf", "junk.msh", "junk.stl"):
        Path(name).write_text("junk")
    causes = {"uneven.xdmf": "evenly", "orphan.xdmf": "orphan.h5", "remeshed": "another mesh", "solid.vtu": "2D"}
    causes |= {"mixed": "same frame number", "gap": "run7_3.vtu", "junk.stl": "must end in"}
    for name, cause in (causes | dict.fromkeys(["junk.vtu", "junk.xdmf", "junk.msh"], "cannot be read")).items():
        with pytest.raises(UserError, match=cause):
            read_trajectory(Path(name))


GMSH = """$MeshFormat\n2.2 0 8\n$EndMeshFormat
$PhysicalNames\n2\n1 1 "Inlet"\n1 2 "outflow"\n$EndPhysicalNames
$Nodes\n10\n1 0 0 0\n2 2 0 0\n3 2.5 1 0\n4 0.5 1 0\n5 1 0 0\n6 2.25 0.5 0\n7 1.5 1 0
8 0.25 0.5 0\n9 1.25 0.5 0\n10 9 9 0
$EndNodes
$Elements\n3\n1 8 2 1 1 4 1 8\n2 8 2 2 2 2 3 6\n3 10 2 3 3 1 2 3 4 5 6 7 8 9\n$EndElements\n"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_curved_gmsh_cell_with_named_slanting_ends_and_a_stray_node(newline):
    Path("cell.msh").write_text(GMSH, newline=newline)
    found = read_trajectory(Path("cell.msh"))
    assert found.node_type.tolist() == [6, 6, 6, 6, 6, 5, 6, 4, 0, 6]
    assert (found.frames, found.mesh().cell_areas().sum()) == (0, pytest.approx(2))


def test_split_folders_of_both_kinds():
    write_series("data/Train/a.xdmf", flow(0))
    write_frames("data/Train/b", flow(1, 5))
    write_frames("data/valid/c", flow(2, 2))
    splits = splits_of("data")
    for found, expected in zip(splits["train"] + splits["val"], [flow(0), flow(1, 5), flow(2, 2)], strict=True):
        assert_same_flow(found, expected)
    assert splits["test"] == []


def test_without_split_folders_runs_on_one_mesh_stay_together():
    for index in range(4):
        for speed in (1, 2):
            write_series(f"data/{index}-{speed}.xdmf", replace(flow(index), velocity=speed * flow(index).velocity))
    splits = splits_of("data")
    meshes = [{one.mesh_digest for one in splits[split]} for split in ("train", "val", "test")]
    assert [len(splits[split]) for split in ("train", "val", "test")] == [4, 2, 2]
    assert [len(found) for found in meshes] == [2, 1, 1]


def test_trajectories_that_disagree_are_named(cli):
    write_series("data/train/a.xdmf", flow(0))
    write_series("data/train/b.xdmf", without_pressure(flow(1)))
    assert "b.xdmf has none" in cli(*TINY, "data.path=data", status=2).err
    write_series("data/train/b.xdmf", flow(1, 5), times=[0, 2, 4, 6, 8])
    assert "one time step" in cli(*TINY, "data.path=data", status=2).err


@needs_shared
def test_the_real_frames_are_the_same_as_vtu_and_as_xdmf():
    frames, series = (read_trajectory(SHARED / "cylinder_flow_frames" / name) for name in ("", "mock.xdmf"))
    assert frames.velocity.shape == (6, 1923, 2)
    np.testing.assert_array_equal(frames.velocity, series.velocity)
    assert (frames.velocity[:, frames.node_type == NodeType.WALL] == 0).all()
    assert (frames.velocity[:, frames.node_type == NodeType.INFLOW, 0] > 0).all()


@needs_shared
def test_a_fenics_checkpoint_has_its_parabolic_inflow():
    found = read_trajectory(SHARED / "fenics_cylinder" / "u_init.xdmf")
    inlet = found.node_type == NodeType.INFLOW
    y = found.points[inlet, 1] + 0.2
    np.testing.assert_allclose(found.velocity[0, inlet, 0], 6 * y * (0.41 - y) / 0.41**2, atol=1e-5)


@pytest.mark.parametrize("name", ["case1.{}.vtu".format, "f_{}_re100.vtu".format, lambda n: f"t={n / 20:g}.vtu"])
def test_frames_by_other_ways_of_numbering(name):
    for frame in range(12):
        write_frame(Path("frames", name(frame)), flow(), {"U": in_space(flow().velocity[frame])})
    np.testing.assert_array_equal(read_trajectory(Path("frames")).velocity, flow().velocity)


def test_a_series_with_listed_times_and_one_whose_mesh_moves():
    def series(heights, times):
        frames = "".join(
            f"""<Grid><Topology TopologyType="Triangle"><DataItem Dimensions="4 3">0 1 4 1 2 4 2 3 4 3 0 4</DataItem>
            </Topology><Geometry GeometryType="XY"><DataItem Dimensions="5 2">0 0 2 0 2 2 0 2 1 {height}</DataItem>
            </Geometry><Attribute Name="u"><DataItem Dimensions="5 2">{"1 " * 10}</DataItem></Attribute></Grid>"""
            for height in heights
        )
        listed = f'<Time TimeType="List"><DataItem Dimensions="2">{times}</DataItem></Time>'
        Path("series.xdmf").write_text(f"<Xdmf><Domain><Grid>{listed}{frames}</Grid></Domain></Xdmf>")
        return read_trajectory(Path("series.xdmf"))

    assert series([1, 1], "0.5 0.75").dt == 0.25
    with pytest.raises(UserError, match="mesh changes"):
        series([1, 1.5], "0 1")
