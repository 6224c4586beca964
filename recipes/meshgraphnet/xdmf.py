"""XDMF files. meshio cannot read FEniCS's checkpoints, and writes a series' data into the working directory."""

from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import h5py
import meshio
import numpy as np
from meshio.xdmf.common import translate_mixed_cells, xdmf_to_meshio_type

from .mesh import Floats, Mesh


def data_files(path: Path) -> list[Path]:
    """The HDF5 files that an XDMF file refers to."""
    items = ElementTree.parse(path).iter("DataItem")
    return sorted({_hdf_address(path, item)[0] for item in items if item.get("Format") == "HDF"})


def read_xdmf(path: Path) -> tuple[list[meshio.Mesh], list[float]]:
    """The frames and their times. Grids of one time are joined, since FEniCS gives each field its own."""
    root = ElementTree.parse(path).getroot()
    topology, geometry = root.find(".//Topology"), root.find(".//Geometry")
    if topology is None or geometry is None:
        raise ValueError("it has no Topology and Geometry")
    points = _values(path, geometry[0]).reshape(-1, 2 if geometry.get("GeometryType") == "XY" else 3)
    kind, connectivity = topology.get("TopologyType") or topology.get("Type"), _values(path, topology[0]).astype(int)
    cells = translate_mixed_cells(connectivity) if kind == "Mixed" else [(xdmf_to_meshio_type[kind], connectivity)]
    fields: dict[float, dict[str, np.ndarray]] = defaultdict(dict)
    listed = iter([time for item in root.findall(".//Time[@TimeType='List']/DataItem") for time in _values(path, item)])
    for other in {other[0].text: other[0] for other in root.iter("Geometry")}.values():
        if not np.array_equal(_values(path, other).ravel(), points.ravel()):
            raise ValueError("its mesh changes between frames")
    for grid in root.iterfind(".//Grid[Attribute]"):
        own = grid.find("Time[@Value]")
        time = float(next(listed, len(fields)) if own is None else own.attrib["Value"])
        for attribute in grid.findall("Attribute"):
            if attribute.get("ItemType") == "FiniteElementFunction":
                fields[time][attribute.attrib["Name"]] = _at_vertices(path, attribute, connectivity, len(points))
            elif attribute.get("Center", "Node") == "Node":
                fields[time][attribute.attrib["Name"]] = _values(path, attribute[0])
    times = sorted(fields)
    return [meshio.Mesh(points, cells, fields[time]) for time in times or [0]], times


def write_xdmf(path: Path, mesh: Mesh, fields: dict[str, Floats], times: Floats) -> None:
    """Writes fields of (frames, nodes) or (frames, nodes, 2), with their data in NAME.xdmf.h5."""
    data = path.with_name(f"{path.name}.h5")  # NAME.h5 may well hold the data of the user's input
    root = Element("Xdmf", Version="3.0")
    domain = SubElement(root, "Domain")
    series = SubElement(domain, "Grid", Name="rollout", GridType="Collection", CollectionType="Temporal")
    with h5py.File(data, "w") as store:

        def add(parent: Element, name: str, values: np.ndarray) -> None:
            if name not in store:
                store[name] = values
            kind, dimensions = "Int" if values.dtype.kind in "iu" else "Float", " ".join(map(str, values.shape))
            item = SubElement(parent, "DataItem", DataType=kind, Dimensions=dimensions, Format="HDF")
            item.set("Precision", str(values.itemsize))
            item.text = f"{data.name}:/{name}"

        for frame, time in enumerate(times):
            grid = SubElement(series, "Grid", Name=f"frame {frame}", GridType="Uniform")
            triangles = str(len(mesh.cells))
            add(SubElement(grid, "Topology", TopologyType="Triangle", NumberOfElements=triangles), "cells", mesh.cells)
            add(SubElement(grid, "Geometry", GeometryType="XY"), "points", mesh.points)
            SubElement(grid, "Time", Value=f"{time:.9g}")
            add(SubElement(grid, "Attribute", Name="node_type", Center="Node"), "node_type", mesh.node_type)
            for name, values in fields.items():
                is_vector = values.ndim == 3
                kind = "Vector" if is_vector else "Scalar"
                attribute = SubElement(grid, "Attribute", Name=name, AttributeType=kind, Center="Node")
                # ParaView's vectors have three components.
                add(
                    attribute,
                    f"{name}/{frame}",
                    np.pad(values[frame], ((0, 0), (0, 1))) if is_vector else values[frame],
                )
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _hdf_address(path: Path, item: Element) -> tuple[Path, str]:
    file, _, dataset = (item.text or "").strip().rpartition(":")
    return path.parent / file, dataset


def _values(path: Path, item: Element) -> np.ndarray:
    shape = [int(size) for size in item.attrib["Dimensions"].split()]
    if item.get("Format", "XML") == "XML":
        return np.array((item.text or "").split(), float).reshape(shape)
    if item.get("Format") != "HDF":
        raise ValueError(f"its data is stored as {item.get('Format')}, and only HDF and XML are read")
    file, dataset = _hdf_address(path, item)
    with h5py.File(file) as store:
        return store[dataset][()].reshape(shape)


def _at_vertices(path: Path, attribute: Element, cells: np.ndarray, nodes: int) -> np.ndarray:
    """A FEniCS function lists each cell's degrees of freedom by component, with those of the vertices first."""
    if attribute.get("ElementFamily") != "CG":
        raise ValueError(f"{attribute.get('Name')} is not of continuous Lagrange elements")
    degree = int(attribute.attrib["ElementDegree"])
    dofs = _values(path, attribute[0]).reshape(len(cells), -1, (degree + 1) * (degree + 2) // 2)
    values = np.zeros((nodes, dofs.shape[1]))
    values[cells] = _values(path, attribute[1]).ravel()[dofs[:, :, :3]].transpose(0, 2, 1)
    return values
