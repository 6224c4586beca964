"""Routes a folder of TSPLIB problems through `sample`, and gives the gaps to the optima in its optimal_lengths.txt."""

import argparse
import io
import re
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from statistics import mean

import launcher
from launcher.console import columns

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("folder", type=Path)
    arguments, rows = parser.parse_args(), []
    optima = dict(re.findall(r"^(\w+)\W+(\d+)", (arguments.folder / "optimal_lengths.txt").read_text(), re.M))
    trained = launcher.load(arguments.run, {"sample.polish": True})
    for path in sorted(arguments.folder.glob("*.tsp")):
        started = time.process_time()
        try:
            with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()) as report:
                trained.sample(path, Path(folder, "found.tour"))
        except launcher.UserError as error:
            print(error)
            continue
        lengths = re.findall(r"^  ([a-z, ]+?) +([\d.]+)", report.getvalue(), re.M)
        gaps = {name: 100 * (float(length) / int(optima[path.stem]) - 1) for name, length in lengths}
        rows.append({"gap, %": path.stem, **gaps, "CPU seconds": time.process_time() - started})
    means = {key: mean(row[key] for row in rows) for key in list(rows[0])[1:]}
    print(columns([*rows, {"gap, %": "mean", **means}]))
