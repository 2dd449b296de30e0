from pathlib import Path

import pytest

import edge
from edge.config import load_station
from edge.errors import EdgeError

EXAMPLES = Path(edge.__file__).parent / "configs"


@pytest.mark.parametrize("name", ["station", "network", "encrypted"])
def test_the_examples_are_valid(name):
    assert load_station(EXAMPLES / f"{name}.toml", {}).bundle == EXAMPLES / "model.bundle"


def test_flags_override_a_file_saved_on_windows(tmp_path):
    file = tmp_path / "line1.toml"
    file.write_text('bundle = "a"\nstate_dir = "s"\ndeadline_ms = 5\nthreads = 2\n', "utf-8-sig", newline="\r\n")
    station = load_station(file, {"bundle": Path("b"), "deadline_ms": 7.5, "backend": None})
    assert (station.bundle, station.state_dir) == (Path.cwd() / "b", tmp_path / "s")
    assert (station.deadline_ms, station.threads, station.backend) == (7.5, 2, "auto")


def test_the_defaults_are_loopback_and_systemds_state_directory(monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", "/var/lib/edge")
    station = load_station(None, {"bundle": Path("b")})
    assert (station.bind, str(station.metrics), station.publish) == ("tcp://127.0.0.1:5555", "127.0.0.1:9108", None)
    assert station.state_dir == Path("/var/lib/edge")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('backend = "trt"', ["backend is 'trt'", "openvino"]),
        ("deadline = 50", ["unknown key 'deadline'", "50", "did you mean deadline_ms"]),
        ("queue_mb = 50", ["under [limits]"]),
        ("[limits]\ndeadline_ms = 50", ["'limits.deadline_ms'", "above any [section]"]),
        ("[limits]\nzzz = 1", ["choose from max_frame_mb"]),
        ("limits = 3", ["limits is 3", "[limits]"]),
        ('deadline_ms = "50 ms"', ["deadline_ms is '50 ms'", "number"]),
        ('deadline_ms = "50"', ["deadline_ms is '50'", "without quotes"]),
        ("deadline_ms = true", ["deadline_ms is True"]),
        ("deadline_ms = nan", ["deadline_ms is nan"]),
        ("deadline_ms = 0", ["greater than 0"]),
        ("[limits]\nqueue_mb = 8", ["queue_mb is 8", "max_frame_mb"]),
        ('bind = "127.0.0.1:5555"', ["bind is '127.0.0.1:5555'", "tcp://"]),
        ("metrics = 9108", ["metrics is 9108", "127.0.0.1:9108"]),
        ('metrics = "127.0.0.1:70000"', ["65535"]),
        ('bind = "tcp://*:5555"', ["[access]"]),
        ('bind = "tcp://eth0:5555"', ["[access]"]),
        ('bind = "tcp://[::]:5555"', ["[access]"]),
        ('publish = "tcp://192.168.1.2:5556"\n[access]\nallow = []', ["publish is", "[access]"]),
        ('[access]\nallow = ["cam0"]', ["access.allow is 'cam0'"]),
        ('[access]\nstation_key = "k"', ["client_keys"]),
        ("bind = tcp", ["not valid TOML", "line 2"]),
    ],
)
def test_a_fault_is_named_with_its_remedy(tmp_path, line, expected):
    file = tmp_path / "line1.toml"
    file.write_text(f'bundle = "a"\n{line}')
    with pytest.raises(EdgeError, match=r"line1\.toml") as caught:
        load_station(file, {})
    assert [text for text in expected if text not in str(caught.value)] == [], caught.value


@pytest.mark.parametrize(
    ("flags", "expected"),
    [({}, "--bundle is missing"), ({"bundle": Path("b"), "bind": "tcp://0.0.0.0:5555"}, "--bind is .*access")],
)
def test_a_wrong_flag_is_named_as_a_flag(flags, expected):
    with pytest.raises(EdgeError, match=expected):
        load_station(None, flags)


def test_a_station_with_a_plc_keeps_its_counts_without_being_told_where(tmp_path, monkeypatch):
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)
    (file := tmp_path / "line.toml").write_text('bundle = "."\n[plc]')
    assert load_station(file, {}, serving=True).state_dir == tmp_path / "line.state"
    assert load_station(file, {}).state_dir is None
