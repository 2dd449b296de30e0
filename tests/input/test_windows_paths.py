"""A Windows path is refused with its remedy, wherever it is given."""

import json

import pytest
from click.testing import CliRunner

from edge.cli import main
from edge.config import load_station
from edge.errors import EdgeError
from edge.evidence import Store

SHARES = [r"\\nas\evidence", r"\nas\evidence", "//nas/evidence", r"D:\data", "d:/data", "D:", "D:data", "smb://nas/x"]
KEYS = [
    "bundle = {}",
    'bundle = "b"\nstate_dir = {}',
    'bundle = "b"\n[evidence]\nfolder = {}',
    "[recipes.a]\nbundle = {}",
]


@pytest.mark.parametrize("path", [*SHARES, "C:\temp"])
@pytest.mark.parametrize("settings", KEYS)
def test_in_a_station_file(tmp_path, settings, path):
    (file := tmp_path / "s.toml").write_text(settings.format(json.dumps(path)))
    with pytest.raises(EdgeError, match="Windows share or drive; mount it"):
        load_station(file, {})


@pytest.mark.parametrize("path", SHARES)
def test_as_a_camera_as_a_store_and_as_an_option(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "s.toml").write_text(f"bundle = 'b'\n[cameras.top]\nsource = 'folder:{path}'")
    with pytest.raises(EdgeError, match="mount it"):
        load_station(file, {})
    file.write_text(f"[evidence]\nfolder = '{path}'")
    with pytest.raises(EdgeError, match="mount it"):
        Store(file)
    for command in (["serve", "--state-dir"], ["evidence", "dataset", ".", "-o"], ["inspect", "b", "x", "--save"]):
        done = CliRunner().invoke(main, [*command, path])
        assert done.exit_code == 2
        assert "mount it" in done.output
    assert list(tmp_path.iterdir()) == [file]


def test_backslashes_between_folders_are_refused_and_real_names_are_not(tmp_path):
    file = tmp_path / "s.toml"
    file.write_text(r"bundle = 'models\washer'")
    with pytest.raises(EdgeError, match="write / between folders"):
        load_station(file, {})
    for name in (r"models\washer", "a:b"):
        (tmp_path / name).mkdir()
    for name in (r"models\washer", "a:b", f"/{tmp_path}/new", "line 06:00"):
        file.write_text(f"bundle = '{name}'")
        assert load_station(file, {}).bundle == tmp_path / name
