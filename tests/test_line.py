"""An emulated camera, the daemon and a simulated PLC, as on a line."""

import itertools
import re
from collections import Counter

import cv2
from cameras_rig import Rig
from station import two_recipes, wait_until

from edge import control
from edge.evidence import Store
from edge.sinks.plc.simulator import Simulator

PARTS = 10_000
SETTINGS = """
[plc]
bind = "127.0.0.1:0"
[evidence]
"""


def test_the_plc_the_database_and_the_metrics_agree_on_every_part(start, demo_bundle, parts, tmp_path):
    images = [*parts.good, parts.bad[0], parts.good[0] * 0]
    (tmp_path / "belt").mkdir()
    for index, image in enumerate(images):
        cv2.imwrite(str(tmp_path / "belt" / f"{index:02}.bmp"), image)
    flags = "--bind", f"ipc://{tmp_path}/frames", "--metrics", "127.0.0.1:0"
    station = start(two_recipes(demo_bundle, SETTINGS), bundle=None, flags=flags)
    with Rig(tmp_path) as rig, Simulator(station.sinks["plc"]) as plc:
        plc.wait_for(lambda status: status.ready)
        camera = rig.play(tmp_path / "belt", station.address, 400, PARTS, "--deadline-ms", 30000, "--allow-repeats")
        plc.wait_results(2000)
        plc.request_recipe(2)
        wait_until(lambda: sum(slot.recipe == 2 for slot in plc.results) > 500)
        control.send(station.status_file.parent, control.Command("rollback"))
        replies = camera.finish(status=1, timeout_s=600)  # 1, for the blank frames
        for result in replies:
            del result["source"]
        slots = plc.wait_results(len(replies))
        assert (plc.status.lost, len(plc.sessions)) == (0, 1)
    station.wait_for("edge_sink_events_total", len(replies), sink="evidence", event="parts_recorded")
    with Store(station.file) as store:
        assert [record.result.to_dict() for record in store.records()] == replies
    numbers = {"usual": 1, "strict": 2}
    told = [(result["seq"] or 0, result["verdict"], numbers[result["recipe"]]) for result in replies]
    assert [(slot.id, slot.verdict, slot.recipe) for slot in slots] == told
    for (verdict, reason), count in Counter((result["verdict"], result["reason"]) for result in replies).items():
        assert station.metric("edge_parts_total", verdict=verdict, reason=reason or "") == count
    assert station.metric("edge_frames_received_total") == len(replies)
    assert station.metric("edge_recipe_switches_total") == 2

    # The emulator does not wait for a machine that is busy with other tests. What it then loses must be owned up to.
    numbered = sorted((result for result in replies if result["seq"]), key=lambda result: result["seq"])
    summarised = sum(map(int, re.findall(r"(\d+) summarised", camera.log.read_text())))
    assert len({result["seq"] for result in numbered}) == len(numbered) >= PARTS - summarised
    seen = [result for result in numbered if result["reason"] != "missing_frame"]
    print(f"{len(seen)} of {PARTS} parts reached the station")
    for result in seen:
        shown = (result["seq"] - 1) % len(images)
        passes = shown < len(parts.good) and result["recipe"] == "usual"
        assert result["verdict"] == ("error" if shown == len(images) - 1 else "pass" if passes else "fail"), result
    assert [name for name, _ in itertools.groupby(result["recipe"] for result in seen)] == ["usual", "strict", "usual"]
