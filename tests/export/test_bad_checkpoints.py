"""A checkpoint runs no code, reads nothing outside its folder, and cannot stand for more than its limits."""

import contextlib
import io
import pickle
import zipfile

import onnx
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from properties import check_property, open_target, outcomes_when_capped
from yolov5_checkpoints import block, save, save_tiny_detector

from edge.errors import EdgeError
from edge_export.checkpoints.onnx_file import read_onnx
from edge_export.checkpoints.restricted import load_checkpoint
from edge_export.checkpoints.yolov5 import load_yolov5
from edge_export.record import Record
from edge_export.training.generator.loop import read_checkpoint


@pytest.mark.parametrize("name", ["checkpoint", "pickled"])
def test_a_changed_checkpoint_is_read_or_refused(name, tmp_path):
    assert 0 < check_property(open_target(name, tmp_path), 30) < 1


def records_in(value):
    if isinstance(value, Record):
        yield value
        yield from records_in(value.state)
    elif isinstance(value, dict):
        for inner in value.values():
            yield from records_in(inner)


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    path = save_tiny_detector(tmp_path_factory.mktemp("yolov5") / "best.pt")
    return path, load_checkpoint(path)


@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.randoms(use_true_random=True))
def test_a_yolov5_model_with_any_setting_is_converted_or_refused(detector, rng):
    path, checkpoint = detector
    state = rng.choice(list(records_in(checkpoint))).state
    key = rng.choice([key for key in state if "hook" not in key])
    before, state[key] = state[key], rng.choice([None, 0, -7, 10**9, "x", [], (1, 2, 3), {1: 2}, torch.ones(2)])
    try:
        with contextlib.suppress(EdgeError):
            assert load_yolov5(path, None, checkpoint=checkpoint).task.labels
    finally:
        state[key] = before


def archive(pickled, method=zipfile.ZIP_STORED, padding_mb=0):
    torch.save(None, empty := io.BytesIO())
    with zipfile.ZipFile(empty) as source, zipfile.ZipFile(file := io.BytesIO(), "w", method, compresslevel=1) as made:
        for name in source.namelist():
            made.writestr(name, pickled if name.endswith("data.pkl") else source.read(name))
        with made.open("archive/data/0", "w") as member:
            for _ in range(padding_mb):
                member.write(bytes(1 << 20))
    return file.getvalue()


def saved(content, **options):
    torch.save(content, file := io.BytesIO(), **options)
    return file.getvalue()


def doubled(kind):
    value = kind()
    for _ in range(60):
        value = kind((value, value))
    return value


class Call:
    def __init__(self, *reduction):
        self.reduction = reduction

    def __reduce__(self):
        return self.reduction


def bombs():
    repeated, shared = torch.ones(1).expand(10**6, 10**6), list(range(5000))
    legacy = saved(torch.ones(77, dtype=torch.uint8), _use_new_zipfile_serialization=False)
    key = pickle.dumps(doubled(tuple), 2)[2:-1]
    return {
        "packed zeros": archive(b"N.", zipfile.ZIP_DEFLATED, 100),
        "a tensor of one value": saved({"weight": repeated}),
        "a size made of that tensor": saved(Call(torch.Size, (repeated,))),
        "a set made of that tensor": saved(Call(set, (repeated,))),
        "a storage that is not there": legacy.replace(b"KMN", b"\x8a\x06\0\0\0\0\0\1N"),
        "bytes that are not there": archive(b"\x96" + (1 << 40).to_bytes(8, "little")),
        "a list of itself, doubled": saved({"names": doubled(list)}),
        "such a key": archive(b"}" + key + b"Ns."),
        "a deep key": archive(b"})" + b"\x85" * 1_000_000 + b"Ns."),
        "one list copied often": saved([Call(set, (shared,)) for _ in shared]),
    }


def test_what_stands_for_too_much_is_refused_within_the_caps(tmp_path):
    calls = {}
    for name, content in bombs().items():
        (tmp_path / name).write_bytes(content)
        calls[name] = f"load_checkpoint(Path({str(tmp_path / name)!r}))"
    calls["packed zeros, as a program"] = calls["packed zeros"].replace("load_checkpoint", "plain_program")
    prelude = "from edge_export.checkpoints.restricted import load_checkpoint"
    outcomes = outcomes_when_capped(
        f"{prelude}\nfrom edge_export.checkpoints.program_file import plain_program", calls, more_mb=96
    )
    damaged = {"a size made of that tensor", "a set made of that tensor", "bytes that are not there"}
    causes = {name: "is damaged" if name in damaged else "is past a limit" for name in calls}
    wrong = {name: outcomes.get(name) for name in calls if causes[name] not in outcomes.get(name, "")}
    assert not wrong
    assert "MemoryError" not in str(outcomes)


def test_a_model_that_wraps_itself_is_refused(tmp_path):
    wrapper = block("AutoShape")
    wrapper.model = wrapper
    with pytest.raises(EdgeError, match="wraps itself"):
        load_yolov5(save(tmp_path / "best.pt", {"model": wrapper}), None)


def test_a_resumed_training_runs_no_code(tmp_path):
    marker, path = tmp_path / "marker", tmp_path / "checkpoint.pt"
    torch.save({"identity": {}, "step": Call(exec, (f"open({str(marker)!r}, 'w').close()",))}, path)
    with pytest.raises(EdgeError, match="cannot be resumed"):
        read_checkpoint(path, {})
    assert not marker.exists()
    torch.load(path, weights_only=False)
    assert marker.exists()


@pytest.mark.parametrize("location", ["../private", "{}/private", "link", "linked/private", "private"])
@pytest.mark.parametrize("sparse", [False, True])
def test_an_onnx_file_takes_no_weights_from_outside_its_folder(tmp_path, monkeypatch, location, sparse):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "private").write_bytes(b"mine")
    (folder / "link").symlink_to("../private")
    (folder / "linked").symlink_to("..")
    model = onnx.ModelProto()
    tensor = model.graph.sparse_initializer.add().values if sparse else model.graph.initializer.add()
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location.format(tmp_path))
    (folder / "best.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(EdgeError, match="must lie beside it"):
        read_onnx(folder / "best.onnx")


def test_an_onnx_file_that_would_load_code_is_refused(tmp_path):
    model = onnx.ModelProto()
    model.graph.node.add(op_type="EPContext", domain="com.microsoft")
    (tmp_path / "best.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(EdgeError, match="not standard ONNX"):
        read_onnx(tmp_path / "best.onnx")


def test_an_archives_names_are_never_paths(tmp_path, monkeypatch):
    (folder := tmp_path / "model").mkdir()
    (folder / "best.pt").write_bytes(saved({"a": 1}))
    with zipfile.ZipFile(folder / "best.pt", "a") as made:
        made.writestr("archive/../../planted", "harmless")
    monkeypatch.chdir(folder)
    assert load_checkpoint(folder / "best.pt") == {"a": 1}
    assert {path.name for path in tmp_path.rglob("*")} == {"model", "best.pt"}
