import os
import shutil
import socket
import subprocess
import time

import pytest
from helpers import command, run
from station import PATIENCE_S, wait_until

from edge.config import load_station

needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")


@pytest.fixture(scope="module")
def units(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    run("edge", "install", "--root", root)
    return root / "etc/systemd/system"


@pytest.mark.parametrize(
    ("groups", "named"), [("video:x:44:\nrender:x:104:\n", "video render"), ("prerender:x:9:", "video")]
)
def test_the_station_joins_the_group_render_where_it_exists(tmp_path, groups, named):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/group").write_text(groups)
    run("edge", "install", "--root", tmp_path)
    for unit in ("edge.service", "edge@.service"):
        assert f"\nSupplementaryGroups={named}\n" in (tmp_path / "etc/systemd/system" / unit).read_text()


@pytest.fixture(params=["path", "abstract"])
def manager(request, tmp_path):
    """The socket that systemd would listen on, and its name."""
    name = f"{tmp_path}/notify" if request.param == "path" else f"@edge-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(name.replace("@", "\0"))
        listener.settimeout(PATIENCE_S)
        yield listener, name


def read_until(listener, wanted):
    lines = []
    while wanted not in lines:
        lines += listener.recv(4096).decode().splitlines()
    return lines


def test_systemd_hears_of_loading_readiness_progress_and_stopping(start, manager):
    listener, name = manager
    station = start(env={"NOTIFY_SOCKET": name}, wait=False)
    before = read_until(listener, "READY=1")
    assert any(line.startswith("EXTEND_TIMEOUT_USEC=") for line in before)
    assert "WATCHDOG=1" not in before
    assert station.wait_started().get("/readyz")[0] == 200
    for _ in range(3):  # with no frames at all
        read_until(listener, "WATCHDOG=1")
    station.process.terminate()
    read_until(listener, "STOPPING=1")
    assert station.process.wait(PATIENCE_S) == 0


@pytest.mark.parametrize("manager", ["path"], indirect=True)
def test_the_watchdog_starves_while_no_worker_comes_back(start, manager, demo_bundle, tmp_path):
    listener, name = manager
    bundle = shutil.copytree(demo_bundle, tmp_path / "copy.bundle")
    station = start(bundle=bundle, env={"NOTIFY_SOCKET": name}, wait=False)
    read_until(listener, "READY=1")
    shutil.rmtree(bundle)
    station.worker().kill()
    read_until(listener, "STATUS=Replacing the worker")
    wait_until(lambda: "not a usable bundle" in station.log.read_text())
    time.sleep(1)
    station.process.terminate()
    assert read_until(listener, "STOPPING=1").count("WATCHDOG=1") <= 1  # the old worker's last answer


def test_install_names_this_executable_and_keeps_a_station_file(tmp_path):
    station_file = tmp_path / "etc/edge/line1.toml"
    assert "enable --now edge@line1" in run("edge", "install", "line1", "--root", tmp_path).stdout
    assert "deadline_ms" in station_file.read_text()
    assert str(load_station(station_file, {}).state_dir) == "/var/lib/edge-line1"
    station_file.write_text("mine")
    assert "kept" in run("edge", "install", "line1", "--root", tmp_path).stdout
    assert station_file.read_text() == "mine"
    unit = (tmp_path / "etc/systemd/system/edge@.service").read_text()
    assert f"ExecStart={command('edge')} serve /etc/edge/%i.toml\n" in unit
    assert "StateDirectory=edge-%i\n" in unit
    unit = (tmp_path / "etc/systemd/system/edge-camera@.service").read_text()
    assert f"ExecStart={command('edge')} camera /etc/edge/%i.toml\n" in unit
    assert "use letters" in run("edge", "install", "../x", "--root", tmp_path, status=2).stderr


@pytest.mark.parametrize("name", ["edge", "edge-camera"])
def test_the_template_differs_only_in_its_names(units, name):
    template = (units / f"{name}@.service").read_text()
    for instance, plain in (("-%i", ""), ("@%i", ""), ("%i.toml", "station.toml"), (" %i", ""), ("@NAME", "")):
        template = template.replace(instance, plain)
    assert template == (units / f"{name}.service").read_text()


def test_the_sandbox_leaves_the_gpu_reachable(units):
    keys = {line.partition("=")[0] for line in (units / "edge.service").read_text().splitlines()}
    assert {"WatchdogSec", "StateDirectory", "CacheDirectory", "DynamicUser"} < keys
    assert not keys & {"PrivateDevices", "DevicePolicy", "DeviceAllow", "ProtectClock", "ProcSubset"}


def test_the_cameras_sandbox_leaves_devices_and_the_network_reachable(units):
    settings = dict(line.partition("=")[::2] for line in (units / "edge-camera.service").read_text().splitlines())
    assert not settings.keys() & {"PrivateDevices", "DeviceAllow", "ProtectClock", "PrivateNetwork", "IPAddressDeny"}
    assert {"AF_INET", "AF_NETLINK"} <= set(settings["RestrictAddressFamilies"].split())
    assert "video" in settings["SupplementaryGroups"].split()


@needs_systemd
@pytest.mark.parametrize("name", ["edge.service", "edge@line1.service", "edge-camera.service", "edge-camera@a.service"])
def test_systemd_accepts_the_unit_and_rates_it_hardened(units, name):
    for check in (["verify", "--recursive-errors=no"], ["security", "--offline=true", "--threshold=25"]):
        done = subprocess.run(["systemd-analyze", *check, units / name], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert "edge" not in done.stderr


def test_what_install_writes_is_readable_whatever_the_mask(tmp_path):
    run("edge", "install", "--root", tmp_path, umask=0o077)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")} == {0o755, 0o644}
