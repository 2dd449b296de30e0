import csv
import os

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from helpers import run

from edge.cli import main
from edge.features import NAMES, describe


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, part):
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("a.png", part)
    return tmp_path


def features(*arguments, status=0):
    result = CliRunner().invoke(main, ["features", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr


def rows(folder, **dialect):
    with (folder / "out.csv").open(encoding="utf-8", newline="") as stream:
        return list(csv.reader(stream, **dialect))


def test_an_unreadable_image_costs_only_its_own_row(folder, part):
    (folder / "b.png").write_bytes(b"not a picture")
    cv2.imwrite("c.png", np.dstack([part] * 3))
    errors = run("edge", "features", ".", "-o", "out.csv", status=1).stderr
    assert "b.png: the file is not an image" in errors
    values = list(describe(part).values())
    expected = [["source", *NAMES], ["a.png", *values], ["c.png", *values]]
    assert rows(folder, quoting=csv.QUOTE_NONNUMERIC) == expected


def test_names_and_pixel_format(folder, part):
    cv2.imwrite("deep.png", part.astype(np.uint16) << 4)
    features("deep.png", "-o", "out.csv", "--names", "intensity_max, intensity_min", "--pixel-format", "Mono12")
    assert rows(folder) == [
        ["source", "intensity_max", "intensity_min"],
        ["deep.png", f"{part.max()}.0", f"{part.min()}.0"],
    ]


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "007", '"a",\n=1'])
def test_file_names_stay_text_and_stay_paths(folder, name):
    (folder / "a.png").rename(name)
    features("-o", "out.csv", "--names", "hu_1", "--", name)
    assert [row[0] for row in rows(folder)] == ["source", f"./{name}"]


def test_a_name_that_is_not_utf8_is_escaped(folder):
    (folder / "a.png").rename(os.fsdecode(b"caf\xe9.png"))
    features(".", "-o", "out.csv", "--names", "hu_1")
    assert rows(folder)[1][0] == r"caf\udce9.png"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.png -o out.csv --names hog_meen", "did you mean hog_mean"),
        ("a.png -o out.csv --pixel-format Mono9", "choose one of"),
        ("missing.png -o out.csv", "no such file"),
        ("a.png -o missing/out.csv", "No such file"),
        (". -o a.png", "the output is one of the images"),
    ],
)
def test_a_wrong_call_changes_no_file(folder, arguments, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert message in features(*arguments.split(), status=2)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
