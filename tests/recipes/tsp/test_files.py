"""The user's files, through `launcher sample`."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import ROOT

import launcher
from launcher_recipes.tsp.formats import read_instances

POINTS = np.random.default_rng(0).integers(0, 1000, (12, 2))
TOWNS = [
    ("Berlin", 52.52, 13.405),
    ("Paris", 48.857, 2.352),
    ("Wien", 48.208, 16.373),
    ("Köln", 50.94, 6.96),
    ("Zürich", 47.377, 8.54),
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = {"train.steps": 2, "model.decoder": "guided", "log.curves": False, "eval.every": 0}
    return launcher.train("tsp", settings, config="tiny", run_dir=tmp_path_factory.mktemp("tsp") / "run")


@pytest.fixture
def route(cli, run):
    def sample(name, content, output, *settings, status=0):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        result = cli("sample", run, "--input", name, "--output", output, *settings, status=status)
        assert Path(output).exists() == (status == 0)
        return result.err if status else result.out

    return sample


def problem(points=POINTS, rule="EUC_2D", dimension=None, extra=""):
    lines = "".join(f"{number} {x} {y}\n" for number, (x, y) in enumerate(points, 1))
    head = f"NAME: test\nTYPE: TSP\nDIMENSION: {dimension or len(points)}\nEDGE_WEIGHT_TYPE: {rule}\n"
    return f"{head}{extra}NODE_COORD_SECTION\n{lines}EOF\n"


def explicit(layout, numbers, count):
    head = f"TYPE: TSP\nDIMENSION: {count}\nEDGE_WEIGHT_TYPE: EXPLICIT\nEDGE_WEIGHT_FORMAT: {layout}\n"
    return f"{head}EDGE_WEIGHT_SECTION\n{' '.join(map(str, numbers))}\n"


def tour_in(path):
    return [int(word) for word in Path(path).read_text().partition("TOUR_SECTION")[2].split()[:-2]]


def reported(out):
    return {name: float(value) for name, value in re.findall(r"^  ([a-z, ]+?) +([\d.]+)", out, re.M)}


def test_a_tour_is_numbered_from_one_and_its_lengths_are_reported(route):
    lengths = reported(route("in.tsp", problem(), "out.tour", "sample.polish=true"))
    path = POINTS[np.array(tour_in("out.tour")) - 1]
    assert sorted(tour_in("out.tour")) == list(range(1, 13))
    assert list(lengths) == ["network", "network, polished", "farthest insertion", "farthest insertion, polished"]
    assert lengths["network, polished"] == np.hypot(*(path - np.roll(path, 1, 0)).T).round().sum() <= lengths["network"]
    assert lengths["network"] == reported(route("in.tsp", problem(), "plain.tour"))["network"]


def test_scale_and_offset_change_no_tour(route):
    tours = []
    for scale, offset in ((1, 0), (1e-3, 0), (1e6, -3e8), (0.37, 1e6)):
        route("in.tsp", problem(POINTS * scale + offset), "out.tour")
        tours.append(tour_in("out.tour"))
    assert tours == [tours[0]] * 4


@pytest.mark.parametrize("rule", ["EUC_2D", "GEO"])
@pytest.mark.parametrize("points", [[(1, 2)], [(1, 2), (3, 4)], [(1, 2), (3, 4), (9, 9)], [(5, 5)] * 6], ids=len)
def test_few_and_coincident_cities(route, points, rule):
    route("in.tsp", problem(points, rule), "out.tour", "sample.polish=true")
    assert sorted(tour_in("out.tour")) == list(range(1, len(points) + 1))


@pytest.mark.parametrize(
    ("half", "diagonal", "order"), list(itertools.product(["UPPER", "LOWER"], ["", "_DIAG"], ["ROW", "COL"]))
)
def test_every_matrix_layout(route, half, diagonal, order):
    table = np.array([[abs(a * a - b * b) for a in range(6)] for b in range(6)])
    pairs = [pair if order == "ROW" else pair[::-1] for pair in itertools.product(range(6), repeat=2)]
    numbers = [table[r, c] for r, c in pairs if (r < c if half == "UPPER" else r > c) or (diagonal and r == c)]
    route("in.tsp", explicit(f"{half}{diagonal}_{order}", numbers, 6), "out.tour")
    assert (read_instances(Path("in.tsp"))[0].metric.values == table).all()


@given(
    st.randoms(),
    st.sampled_from(["\n", "\r\n", "\r", " \n\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_tsplib_as_people_save_it(random, newline, encoding):
    lines = problem(extra="COMMENT: Grötschel: 12\nCOMMENT: more\n").splitlines()
    head, cities = lines[:6], lines[7:-1]
    random.shuffle(head)
    random.shuffle(cities)
    text = newline.join([*head, lines[6], *cities, random.choice(["EOF", "", " eof"])])
    text = (
        random.choice([str.lower, str])(text)
        .replace(": ", random.choice([" : ", ":"]))
        .replace(" ", random.choice([" ", "\t"]))
    )
    Path("in.tsp").write_bytes(text.encode(encoding))
    assert (read_instances(Path("in.tsp"))[0].metric.values == POINTS).all()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.tsp", problem(dimension=13), "DIMENSION 13, and 12 cities"),
        ("a.tsp", problem(dimension=11), "DIMENSION 11, and 12 cities"),
        ("a.tsp", problem(dimension="many"), "needs a DIMENSION"),
        ("a.tsp", problem(dimension=10**9), "limit is 20,000"),
        ("a.tsp", problem([(1, 2), ("nan", 4)]), "line 7 has nan"),
        ("a.tsp", problem([(1, 2), ("3,5", 4)]), "line 7 has '3,5'"),
        ("a.tsp", problem().replace("\n3 ", "\n2 "), "each once"),
        ("a.tsp", problem(rule="XRAY1"), "XRAY1"),
        ("a.tsp", problem().replace("TSP", "CVRP"), "CVRP"),
        ("a.tsp", problem(extra="FIXED_EDGES_SECTION\n1 2\n-1\n"), "fixed edges"),
        ("a.tsp", explicit("FULL_MATRIX", [0, 1, 2, 0], 2), "asymmetric"),
        ("a.tsp", explicit("UPPER_ROW", [1, 2], 3), "needs 3"),
        ("a.txt", "", "empty"),
        ("a.txt", "0 0 1 1 2\n", "line 1 has 5 coordinates"),
        ("a.txt", "0 0 1 1\n0 0 1 inf\n", "line 2 has inf"),
        ("a.txt", "0 0 1 1 2 2 output 0 1 2 0\n", "cities 1 to 3"),
        ("a.txt", "0 0\n1 1\n2 2\n", ".csv"),
        ("a.txt", "0 0 1 1\n0 0 1 2\n", "2 instances"),
        ("a.csv", "x,y\n1,2\n3,NaN\n", "line 3: y is 'NaN'"),
        ("a.csv", "x,y\n1,2\n3,\n", "line 3: y is ''"),
        ("a.csv", "lat,lon\n1,2\n100,4\n", "-90 to 90"),
        ("a.csv", "a,b\n1,2\n3,4\n", "named x and y"),
        ("a.csv", "start x,start y,end x,end y\n1,2,3,4\n", "several columns"),
        ("a.csv", "x,y\n" + "1,2\n" * 20_001, "limit is 20,000"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_solved_is_refused_by_cause(route, name, content, cause):
    assert cause in route(name, content, "out.tour", status=2)


@pytest.mark.parametrize(
    ("head", "row", "encoding"),
    [
        ("name,latitude,longitude\n", "{0},{1},{2}\n", "utf-8"),
        ("Our trip\n\nLng;Name;LAT (deg)\r\n", '{2};"{0}";{1}\r\n', "cp1252"),
        ("id,Lat,Lon,note\n", '007,{1},{2},"{0}, =1+1"\n', "utf-8-sig"),
    ],
)
def test_a_table_comes_back_whole_in_the_order_of_great_circles(route, head, row, encoding):
    rows = [row.format(*town).replace(".", "," if ";" in row else ".") for town in TOWNS]
    out = route("in.csv", (head + "".join(rows) + "\n").encode(encoding), "out.csv", "sample.polish=true")
    assert Path("out.csv").read_bytes() == (head + "".join(rows[city] for city in (0, 2, 4, 1, 3))).encode(encoding)
    assert reported(out)["network, polished"] == pytest.approx(523 + 592 + 488 + 403 + 477, rel=0.005)


@pytest.mark.parametrize("row", ["{1},{2}\n", "{0},{1},{2}\n", "town {0}\t{1}\t{2}\n"])
def test_a_table_without_a_header_is_planar(row):
    Path("in.csv").write_text("".join(row.format(number, *point) for number, point in enumerate(POINTS, 1)))
    assert (read_instances(Path("in.csv"))[0].metric.values == POINTS).all()


def test_each_line_comes_back_with_a_tour(route):
    given = ["0.50 0.1 .2 0.3 1 1 0 1e-1 0.7 0.2", "3 4", "0 0 0 1 1 1 1 0"]
    route(
        "in.txt",
        f"{given[0]}\n{given[1]} output 1 1 \n{given[2]} output 1 3 2 4 1\n\n",
        "out.txt",
        "sample.polish=true",
    )
    lines = [line.split(" output ") for line in Path("out.txt").read_text().splitlines()]
    assert [line[0] for line in lines] == given
    assert [line[1] for line in lines[1:]] == ["1 1", "1 2 3 4 1"]
    assert sorted(read_instances(Path("out.txt"))[0].tour) == list(range(5))


def test_other_outputs_of_a_tsplib_problem(route):
    for output in ("out.tour", "out.csv", "out.txt", "out.png"):
        route("in.tsp", problem().replace("test", r"$\oops$"), output)
    rows, tour = np.loadtxt("out.csv", delimiter=",", skiprows=1), np.array(tour_in("out.tour"))
    assert (rows == np.c_[tour, POINTS[tour - 1]]).all()
    assert (read_instances(Path("out.txt"))[0].tour == tour - 1).all()
    assert np.asarray(Image.open("out.png")).std() > 10
    assert "other distances" in route("geo.tsp", problem(POINTS / 20, "GEO"), "geo.txt", status=2)


def test_a_search_past_its_limit_is_refused(route):
    big = problem(np.random.default_rng(0).random((3000, 2)))
    assert "sample.search=auto" in route("in.tsp", big, "out.tour", "sample.search=starts", status=2)


@pytest.mark.skipif(not (ROOT.parent / "shared").exists(), reason="the TSPLIB files are not here")
def test_every_shared_problem_is_read_or_refused_by_cause():
    refused = {}
    for path in (ROOT.parent / "shared/data/tsp/tsplib").glob("*tsp"):
        try:
            assert np.isfinite(read_instances(path)[0].points).all()
        except launcher.UserError as error:
            refused[path.stem] = re.search("asymmetric|fixed edges", str(error))[0]
    assert refused == {"br17": "asymmetric", "linhp318": "fixed edges"}
