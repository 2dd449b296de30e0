import os

import pytest
from station import request, wait_until

from edge import control
from edge.config import load_station
from edge.daemon.check import check_station
from edge.errors import EdgeError


def test_a_shadow_follows_the_live_recipe_and_changes_no_verdict(start, tmp_path, marks_bundle, demo_bundle, parts):
    station = start(
        'backend = "onnxruntime"\nthreads = 1\ndeadline_ms = 30000\nrecipe = "plain"\nany_scene = true\n'
        f'recipes.plain = {{ bundle = "{demo_bundle}" }}\n'
        f'recipes.trial = {{ bundle = "{marks_bundle}", shadow = "{demo_bundle}", threshold = 0.95 }}',
        bundle=None,
    )
    camera = station.connect()
    assert camera.ask(request(parts.bad[0]))["verdict"] == "fail"
    assert not station.children("shadow")

    control.send(tmp_path / "state", control.Command("switch", "trial"))
    wait_until(lambda: any(sample.labels.get("event") == "compared" for sample in station.samples()))
    # At this threshold, the live bundle finds nothing.
    replies = [camera.ask(request(image)) for image in (*parts.good[:2], *parts.bad[:3], parts.good[0] * 0)]
    assert [reply["verdict"] for reply in replies] == ["pass"] * 5 + ["error"]
    station.wait_for("edge_sink_events_total", 1, sink="shadow", event="skipped")
    counts = {s.labels["event"]: s.value for s in station.samples() if s.name == "edge_sink_events_total"}
    assert counts == {"compared": 5, "only_shadow_failed": 3, "only_live_failed": 0, "shadow_error": 0, "skipped": 1}

    assert os.sched_getscheduler(station.sink("shadow").pid) == os.SCHED_IDLE
    station.sink("shadow").suspend()
    assert camera.ask(request(parts.bad[0]))["verdict"] == "pass"


def test_the_check_holds_a_shadow_to_the_rules(station_file):
    file = station_file('any_scene = true\n[recipes.A]\nbundle = "marks"\nshadow = "washers"\nrules.pit.max_count = 1')
    with pytest.raises(EdgeError, match="recipe 'A': the shadow: rules need a detector"):
        list(check_station(load_station(file, {"bind": "tcp://127.0.0.1:0", "metrics": "127.0.0.1:0"})))
