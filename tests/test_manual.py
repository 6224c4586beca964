"""Runs each page's commands in order, at `tiny` size, on small files with the names that the pages use."""

import re
import shlex
from pathlib import Path

import meshio
import numpy as np
import pytest
from capture_files import write_colmap
from flow_files import flow, in_space
from fold_files import helix, random_sequence, save
from support import ROOT

from launcher import check
from launcher.lookup import installed

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LAUNCHERS = r"(?:(?:accelerate launch|torchrun) .*?-m )?"
CITIES = np.random.default_rng(0).uniform(40, 50, (8, 2)).round(3)
SHORT = {"train": ["train.steps=2", "log.curves=false"], "eval": ["eval.examples=1"]}


def write_rows(path, head, rows, separator=","):
    path.write_text(head + "".join(separator.join(map(str, row)) + "\n" for row in rows))


INPUTS = {
    "readings.csv": lambda path: write_rows(path, "a,b\n", ([np.sin(n), n % 7 or ""] for n in range(200))),
    "channel.msh": lambda path: meshio.write(
        path, meshio.Mesh(in_space(flow().points), [("triangle", flow().cells)]), "gmsh"
    ),
    "cities.tsp": lambda path: write_rows(
        path, "DIMENSION: 8\nEDGE_WEIGHT_TYPE: EUC_2D\nNODE_COORD_SECTION\n", np.c_[1:9, CITIES], " "
    ),
    "towns.csv": lambda path: write_rows(path, "latitude,longitude\n", CITIES),
    "instances.txt": lambda path: write_rows(path, "", [CITIES.ravel()], " "),
    "my_capture": write_colmap,
    "structures": lambda path: [save(path / f"{n}.pdb", helix(random_sequence(n))) for n in range(4)],
    "job.yaml": lambda path: path.write_text("proteins: [{sequence: MKTAYIAKQR}]\nligands: [{smiles: 'CC(=O)O'}]\n"),
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(page):
    lines = re.findall(rf"^{LAUNCHERS}launcher (.*)", "".join(blocks(page, "sh")), re.M)
    return [shlex.split(line, comments=True) for line in lines]


def shrunk(words):
    text = shlex.join(words)
    if re.match(rf"train --recipe ({'|'.join(installed())})\b", text) and ".yaml" not in text:
        text = re.sub(r" --config \w+", "", text) + " --config tiny"
    return [*shlex.split(text), *SHORT.get(words[0], [])]


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_the_commands_run(cli, monkeypatch, page):
    monkeypatch.setattr(check, "check", lambda *_: [])  # it has tests of its own, and costs a dozen processes
    if ["new", "mine"] not in commands(page):
        cli("new", "mine")
    for words in commands(page):
        for name, write in INPUTS.items():
            if name in " ".join(words) and not Path(name).exists():
                write(Path(name))
        cli(*shrunk(words))
        if "--output" in words:
            assert Path(words[words.index("--output") + 1]).exists()
    for program in blocks(page, "python"):
        exec(program, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
