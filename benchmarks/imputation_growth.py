"""The time and memory of imputing 17,000 and 170,000 rows of seven columns with a tenth of the cells missing.

python benchmarks/imputation_growth.py

The model has the `default` size. Its cost does not depend on its weights, so it is trained for one step.
"""

import tempfile
from pathlib import Path

import numpy as np
from commands import launch

ROWS = (17_000, 170_000)


def write_table(path, rows):
    rng, hours = np.random.default_rng(0), np.arange(rows)
    values = np.sin(hours[:, None] / rng.uniform(2, 30, 7)) + 0.1 * rng.standard_normal((rows, 7))
    cells = np.where(rng.random(values.shape) < 0.1, "", values.astype(str))
    stamps = (np.datetime64("2000-01-01T00:00") + hours.astype("timedelta64[h]")).astype(str)
    np.savetxt(path, np.column_stack([stamps, cells]), "%s", ",", header="date,a,b,c,d,e,f,g", comments="")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for rows in ROWS:
            write_table(Path(scratch, f"{rows}.csv"), rows)
        run = f"{scratch}/run"
        launch(
            "train", "--recipe", "timeseries", "--run-dir", run, f"data.path={scratch}/{ROWS[0]}.csv", "train.steps=1"
        )
        for rows in ROWS:
            seconds, memory = launch("sample", run, "--input", f"{scratch}/{rows}.csv")
            print(f"{rows:>7,} rows: {seconds:.0f} s, {memory:.0f} MB")
