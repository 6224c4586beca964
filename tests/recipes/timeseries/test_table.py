import codecs
import csv
import io
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from launcher import UserError
from launcher.tables import sheet
from launcher_recipes.timeseries.config import SeriesDataConfig
from launcher_recipes.timeseries.formats import read_table
from launcher_recipes.timeseries.writing import Layout

NAN = np.nan
CLEAN = "date,temp,rain\n2024-01-30,1.5,0\n2024-01-31,,2\n2024-02-01,-3.25,\n2024-02-02,4,1\n"
VALUES = [[1.5, 0], [NAN, 2], [-3.25, NAN], [4, 1]]


def read(content, name="table.csv", **settings):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(Path(name), SeriesDataConfig(**settings))


def written(table, horizon=0, add_rows=False, name="out.csv"):
    """The table with 7 in every gap."""
    layout = Layout(table, add_rows, horizon, np.ones(len(table.names)))
    layout.write(Path(name), layout.filled(np.full(layout.gaps.shape, 7.0)))
    return Path(name).read_bytes()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", "\n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("1.5", '"1,5"').replace("-3.25", '"-3,25"'),
        CLEAN.replace(",,", ",NA,").replace("5,\n", "5,#DIV/0!\n"),
        CLEAN.replace("-3.25", "\u22123.25e0"),
        CLEAN.replace("-3.25", "(3.25)").replace("1.5", "\uff11\uff0e\uff15"),
        CLEAN.replace("-3.25", "3.25-"),
        CLEAN.replace("rain\n", "rain\n,°C,mm\n"),
        CLEAN + "Total,2.25,3\n",
        "Readings of station 7\n\n" + CLEAN,
        "Readings, station 7,,\nExported,2024-03-01,\n,,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace(",", "\t").encode("utf-16"),
        ("Température\n" + CLEAN).encode("cp1252"),
    ],
)
def test_a_table_as_people_save_it(content):
    table = read(content)
    assert table.names == ["temp", "rain"]
    np.testing.assert_array_equal(table.values, VALUES)
    again = read(written(table), "again.csv")
    np.testing.assert_array_equal(again.values, np.nan_to_num(VALUES, nan=7))


TEXT = st.text(st.sampled_from('abé =",;\n'), max_size=6).map(lambda text: f"x{text}")
NUMBER = st.decimals(-1000, 1000, places=2).map(str) | st.sampled_from(["0", "1e-3", "+007.50"])


@given(
    rows=st.lists(st.tuples(NUMBER, TEXT, NUMBER | st.just("")), min_size=4, max_size=9),
    separator=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_only_gaps_change_and_all_else_comes_back_to_the_byte(rows, separator, newline, quoting):
    def saved(gap):
        text = io.StringIO()
        writer = csv.writer(text, delimiter=separator, lineterminator=newline, quoting=quoting)
        writer.writerows([("a", "=note", "b"), ("1.5", "first", "2"), *((a, note, b or gap) for a, note, b in rows)])
        return text.getvalue().replace('"7.777"', "7.777")

    table = read(saved(""))
    layout = Layout(table, False, 0, np.ones(2))
    lines = (line._replace(cells=dict.fromkeys(line.cells, "7.777")) for line in layout.filled(np.zeros((99, 2))))
    layout.write(Path("out.csv"), lines)
    assert Path("out.csv").read_bytes() == saved("7.777").encode()


@pytest.mark.parametrize(
    "stamps",
    [
        ["2024-02-27", "2024-02-28", "2024-02-29", "2024-03-01"],
        ["30/12/2023", "31/12/2023", "01/01/2024", "02/01/2024"],
        ["1/30/24 9:00", "1/31/24 9:00", "2/1/24 9:00", "2/2/24 9:00"],
        ["29.02.2024 22.00.00", "29.02.2024 23.00.00", "01.03.2024 00.00.00", "01.03.2024 01.00.00"],
        [
            "2024-01-01T23:59:59.250Z",
            "2024-01-01T23:59:59.500Z",
            "2024-01-01T23:59:59.750Z",
            "2024-01-02T00:00:00.000Z",
        ],
        ["2024-03-31 01:00+01:00", "2024-03-31 03:00+02:00", "2024-03-31 04:00+02:00", "2024-03-31 05:00+02:00"],
        ["01/13/2024 10:30 AM", "01/13/2024 11:00 AM", "01/13/2024 11:30 AM", "01/13/2024 12:00 PM"],
        ["29-Dec-2023", "30-Dec-2023", "31-Dec-2023", "01-Jan-2024"],
        ["24-01-30", "24-01-31", "24-02-01", "24-02-02"],
        ["Oct-23", "Nov-23", "Dec-23", "Jan-24"],
        ["2024-01-13 22:00 CET", "2024-01-13 23:00 CET", "2024-01-14 00:00 CET"],
        ["2023-10", "2023-11", "2023-12", "2024-01"],
        ["2023-11-30", "2023-12-31", "2024-01-31", "2024-02-29"],
        ["01/11/2023", "01/12/2023", "01/01/2024", "01/02/2024"],
        ["20240228", "20240229", "20240301", "20240302"],
        [f"2024-01-{day:02d}" for day in (1, 2, 3, 4, 5, 8, 9, 10, 11, 12, 15, 16, 17, 18, 19, 22)],
    ],
)
def test_dates_go_on_in_their_own_spelling(stamps):
    table = read("date,x\n" + "".join(f"{stamp},1\n" for stamp in stamps[:-1]))
    assert len(table.values) == len(stamps) - 1
    assert written(table, horizon=1).decode().splitlines()[-1] == f"{stamps[-1]},7"


@pytest.mark.parametrize(
    ("content", "following"),
    [
        ("Date;Time;x\n13/03/2004;22.00.00;2,6\n13/03/2004;23.00.00;2\n", "14/03/2004;00.00.00;7,0"),
        ("year,month,day,hour,x\n2023,12,31,22,1\n2023,12,31,23,2\n", "2024,1,1,0,7"),
        ("date,hour,x\n2024-01-01,9,1\n2024-01-01,10,2\n", "2024-01-01,11,7"),
        ("YEAR,MO,DY,x\n2024,12,30,1\n2024,12,31,2\n", "2025,1,1,7"),
        ("Year,Month,x\n2024,Nov,1\n2024,Dec,2\n", "2025,Jan,7"),
        ("time,x\n23:00:00,1\n23:30:00,2\n00:00:00,3\n", "00:30:00,7"),
        ("timestamp,x\n1700000120,1\n1700000060,2\n", "1700000180,7"),
        ("installed,date,x\n2020-01-01,2024-01-13,1\n2020-01-01,2024-01-14,2\n", ",2024-01-15,7"),
        ('date,x,tags\n2024-01-13,1,"a|b"\n2024-01-14,2,c|d\n', "2024-01-15,7,"),
        ("time [s],x\n0.5,1\n1.0,2\n", "1.5,7"),
        ("Date,x\n45319.25,1\n45320.25,2\n", "45321.25,7"),
        (",x\n0,1\n1,2\n", "2,7"),
        ("x,y\n1,2\n3,4", "7,7"),
        ("1,2\n3,4\n", "7,7"),
    ],
)
def test_time_in_several_columns_in_a_counter_or_nowhere(content, following):
    assert written(read(content), horizon=1).decode().splitlines() == [*content.splitlines(), following]


@given(st.datetimes(datetime(1971, 1, 1), datetime(2060, 1, 1)), st.sampled_from([1, 900, 3600, 86400, 604800]))
def test_any_even_clock_goes_on(start, seconds):
    stamps = [f"{start + timedelta(seconds=seconds * row):%Y-%m-%d %H:%M:%S}" for row in range(30)]
    table = read("when,x\n" + "".join(f"{stamp},1\n" for stamp in stamps[:20]))
    assert [line.split(",")[0] for line in written(table, horizon=10).decode().splitlines()[1:]] == stamps


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("x\n1\n\n3\n\n", [1, NAN, 3]),
        ('x\n""\n2\n3\n""\n', [NAN, 2, 3, NAN]),
        ("My sensor\nx\n1\nNaN\n0\n", [1, NAN, 0]),
        ("x\n1,5\n2\n3,25\n", [1.5, 2, 3.25]),
        ("x\n\n1\nERR\n3\n\nSource: us\n", [NAN, 1, NAN, 3]),
        ("1\n2\n3\n", [1, 2, 3]),
        ('x\n"1,234.5"\n2\n3\n', [1234.5, 2, 3]),
    ],
)
def test_one_column_alone(content, values):
    np.testing.assert_array_equal(read(content).values, np.array(values)[:, None])


@pytest.mark.parametrize(
    ("content", "first_column"),
    [
        ("a,b\n1,2\n,\n\n3,4\n,\n", [1, NAN, 3, NAN]),
        ("a,b\n1,2\n3,4\n,\n,\n", [1, 3]),
        ("a,b\n1,2\nERR,ERR\n3,4\n5,6\nERR,ERR\n", [1, NAN, 3, 5, NAN]),
        ("a,b\nkW,V\n1,2\n3,4\n\nSource: us\n", [1, 3]),
        ("site,a\nx,\nx,2\nx,4\nTotal,6\n", [NAN, 2, 4]),
        ('"Station 5" export\na,b\n1,2\n3,4\n', [1, 3]),
    ],
)
def test_which_rows_of_an_undated_table_are_readings(content, first_column):
    np.testing.assert_array_equal(read(content).values[:, 0], first_column)


def test_an_input_is_read_in_the_light_of_the_training_table():
    def reread(training, content):
        facts = read(training).facts()
        Path("input.csv").write_text(content)
        return written(read_table(Path("input.csv"), SeriesDataConfig(), facts), horizon=1).decode().splitlines()[-1]

    assert reread("date,x\n01/13/2024,1\n01/14/2024,2\n", "date,x\n03/04/2024,1\n") == "03/05/2024,7"
    assert reread("T,rh\n5,1\n3,2\n4,2\n", "T,rh\n1,1\n,2\n3,2\n") == "7,7"


def test_absent_timestamps_are_gaps_and_become_rows_on_request():
    content = "date,x,note\n2024-01-05,5,e\n2024-01-02,,b\n2024-01-01,1,a\n2023-12-31,0,z\n"
    table = read(content)
    np.testing.assert_array_equal(table.values[:, 0], [0, 1, NAN, NAN, NAN, 5])
    assert written(table).decode() == content.replace(",,", ",7,")
    expected = content.replace("2024-01-02,,", "2024-01-04,7,\n2024-01-03,7,\n2024-01-02,7,")
    assert written(table, add_rows=True).decode() == expected


def test_markers_are_named_sentinels_warned_of_and_zero_is_a_value(capsys):
    content = "x,empty,word\n" + "".join(f"{cell},,w\n" for cell in [0, 1, 2, 3, "ERR", 4, -200, "-200.0", 5, 0])
    assert read(content).names == ["x"]
    out, err = capsys.readouterr()
    assert "ERR (1)" in out
    assert "data.missing=[-200]" in err
    np.testing.assert_array_equal(read(content, missing=["-200"]).values[:, 0], [0, 1, 2, 3, NAN, 4, NAN, NAN, 5, 0])
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("", "no rows"),
        ("a,b\n", "no rows"),
        ("a,b\nx,y\nz,w\n", "no rows|no columns"),
        pytest.param("\n".join(["1.5," * 299 + "2"] * 3), "257 or more columns of numbers", id="wide"),
        (b"PK\x03\x04\x00\x00\n\x00\x01\n", "not a text table"),
        (CLEAN.replace("02-02", "02-01"), "line 4 and table.csv line 5 have the same time, 2024-02-01"),
        (CLEAN.replace("2024-01-31", "2024-31-31"), "line 3: '2024-31-31' is no date"),
        (CLEAN.replace("2024-01-31", ""), "line 3: the date is blank"),
        (CLEAN.replace("2024-02-02", "2042-02-02"), "line 5 comes 6,576 steps"),
        (CLEAN.replace("-3.25", '"-3,25"').replace(",4,", ",4.5,"), "line 4: '-3,25'"),
        (CLEAN.replace(",4,1", ",4,1,9"), "line 5 has more cells"),
        (CLEAN.replace(",4,", ',"4,'), "line 5 has a quote"),
        ("a;b\n742;5\n1.252;6\n", "data.decimal"),
        ("a b\n1 100\n2 200\n", "spaces"),
        ("timestamp,x\n60,1\n120,2\n120,3\n", "the same time, 120"),
        ("a\tb\n1,234\t5\n2,345\t6\n", "data.decimal"),
        ("date,x\n01/01/2024,1\n01/02/2024,2\n01/03/2024,3\n", "data.day_first"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused_by_cause(content, named):
    with pytest.raises(UserError, match=named):
        read(content)


def test_the_options_settle_what_is_ambiguous():
    content = "date\tx\n01/01/2024\t1,234\n01/02/2024\t2,345\n01/03/2024\t3\n"
    assert written(read(content, decimal="comma", day_first=True), 1).endswith(b"01/04/2024\t7,000\n")
    assert read(content, decimal="point", day_first=False).values[:, 0].tolist() == [1234, 2345, 3]


def test_parquet_keeps_its_types_and_bits():
    times = [datetime(2024, 1, 1, hour) for hour in range(4)]

    def table(times, x, n, note):
        columns = {"when": pa.array(times, pa.timestamp("ns", "Europe/Oslo")), "x": pa.array(x, pa.float32())}
        return pa.table(columns | {"n": pa.array(n, pa.int16()), "note": note}, metadata={"unit": "m"})

    parquet.write_table(table(times[:3], [0.1, NAN, 1 / 3], [1, 2, None], [[1], None, [2]]), "in.parquet")
    written(read_table(Path("in.parquet"), SeriesDataConfig()), horizon=1, name="out.parquet")
    found = parquet.read_table("out.parquet")
    assert found.equals(table(times, [0.1, 7, 1 / 3, 7], [1, 2, 7, 7], [[1], None, [2], None]))
    assert found.schema.metadata[b"unit"] == b"m"


def test_the_suffix_of_the_output_chooses_its_kind():
    table = read(CLEAN)
    assert written(table, name="out.tsv").decode().splitlines()[2] == "2024-01-31\t7.00\t2"
    written(table, name="out.parquet")
    assert parquet.read_table("out.parquet").to_pylist()[1] == {"date": "2024-01-31", "temp": 7, "rain": 2}
    assert written(read_table(Path("out.parquet"), SeriesDataConfig())).decode().splitlines()[1] == "2024-01-30,1.5,0"


def test_too_many_cells_are_refused_before_any_is_kept_and_a_quoted_comma_is_none(monkeypatch):
    monkeypatch.setattr(sheet, "MOST_CELLS", 6)
    assert read('a,b\n1,"x,y"\n2,"z,w"\n').values.tolist() == [[1], [2]]
    monkeypatch.delattr(sheet, "_records")
    with pytest.raises(UserError, match="has 8 cells, and the limit is 6"):
        read("a,b\n1,2\n3,4\n5,6\n")
