"""Writes a small dataset in DeepMind's layout: python benchmarks/flow_records.py FOLDER

Twelve training trajectories of 400 frames, on other geometries than the embedded ones. All start from creeping flow,
which is the harder case beside persistence, since the first frame is already like the later ones.
"""

import json
import sys
from pathlib import Path

from tfrecord import TFRecordWriter

from launcher_recipes.meshgraphnet.config import EmbeddedConfig
from launcher_recipes.meshgraphnet.embedded import DT, embedded_split

CONFIG = EmbeddedConfig(train=12, val=8, test=12, start="stokes", seed=2)
FIELDS = {  # the name in a record: the trajectory's attribute, and the shape
    "cells": ("cells", [1, -1, 3]),
    "mesh_pos": ("points", [1, -1, 2]),
    "node_type": ("node_type", [1, -1, 1]),
    "velocity": ("velocity", [CONFIG.frames, -1, 2]),
    "pressure": ("pressure", [CONFIG.frames, -1, 1]),
}


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for split, name in (("train", "train"), ("val", "valid"), ("test", "test")):
        writer = TFRecordWriter(str(folder / f"{name}.tfrecord"))
        for trajectory in embedded_split(CONFIG, split):
            arrays = {key: getattr(trajectory, attribute)[:] for key, (attribute, _) in FIELDS.items()}
            writer.write({key: (array.tobytes(), "byte") for key, array in arrays.items()})
        writer.close()
    features = {
        key: {"type": "static" if shape[0] == 1 else "dynamic", "shape": shape, "dtype": arrays[key].dtype.name}
        for key, (_, shape) in FIELDS.items()
    }
    meta = {"dt": DT, "features": features, "field_names": list(FIELDS), "trajectory_length": CONFIG.frames}
    (folder / "meta.json").write_text(json.dumps(meta, indent=2))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
