import argparse
import collections
import pathlib
import pickle
import sys
import warnings
import zipfile

import numpy as np
import pytest
import torch
from torch.utils.serialization import config as serialization_config

from edge_export.checkpoints.restricted import load_checkpoint
from edge_export.record import Record
from edge_export.source import ExportError

FORMATS = {
    "zip": {},
    "legacy": {"_use_new_zipfile_serialization": False},
    "protocol 5": {"pickle_protocol": 5},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.pt"


@pytest.fixture(params=FORMATS)
def round_trip(request, path):
    def through_file(content):
        torch.save(content, path, **FORMATS[request.param])
        return load_checkpoint(path)

    return through_file


class Call:
    def __init__(self, *reduction):
        self.reduction = reduction

    def __reduce__(self):
        return self.reduction


def test_a_state_dict_is_a_plain_dict_of_tensors(round_trip):
    weights = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 3), torch.nn.BatchNorm2d(2)).state_dict()
    weights["view"] = torch.arange(12.0).view(3, 4).T[1:]
    weights["parameter"] = torch.nn.Parameter(torch.ones(2).half())
    weights["bfloat"], weights["empty"] = torch.ones(2).bfloat16(), torch.empty(0)
    loaded = round_trip(weights)
    assert type(loaded) is dict
    torch.testing.assert_close(loaded, dict(weights), rtol=0, atol=0)


def test_tensors_of_newer_types_are_real(path):
    torch.save(torch.tensor([1, 60000], dtype=torch.uint16), path)
    assert load_checkpoint(path).tolist() == [1, 60000]


def test_arrays_and_containers_are_real(round_trip):
    arrays = [
        np.arange(6, dtype=">i4").reshape(2, 3),
        np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        np.array(["ok", "crack"]),
        np.array(["ok", 1], object),
        np.empty(0),
        np.float64(0.5),
    ]
    plain = [
        {1, 2},
        frozenset("a"),
        b"\xff\x00",
        b"",
        torch.Size([2]),
        collections.defaultdict(list, a=[1]),
        np.str_(""),
    ]
    loaded_arrays, loaded_plain = round_trip((arrays, plain))
    assert loaded_plain == plain
    for loaded, array in zip(loaded_arrays, arrays, strict=True):
        assert loaded.tolist() == array.tolist()


def test_other_objects_become_records(round_trip):
    layer = torch.nn.Linear(2, 3)
    others = [pathlib.PureWindowsPath("C:/runs"), torch.optim.SGD(layer.parameters()), collections.deque([1]), len]
    linear, options, *records = round_trip([layer, argparse.Namespace(imgsz=320), *others])
    assert (linear.module, linear.name) == ("torch.nn.modules.linear", "Linear")
    assert torch.equal(linear.state["_parameters"]["weight"], layer.weight)
    assert options.state == {"imgsz": 320}
    assert all(isinstance(record, Record) for record in records[:-1])
    assert records[-1] is not len


def test_a_call_is_recorded_and_not_made(round_trip, tmp_path):
    marker = tmp_path / "marker"
    statement = f"open({str(marker)!r}, 'w')"
    nested = Call(torch.storage._load_from_bytes, (pickle.dumps(Call(exec, (statement,))),))
    record, _ = round_trip([Call(exec, (statement,)), nested])
    assert (record.name, record.arguments) == ("exec", (statement,))
    assert not marker.exists()


def test_a_named_module_is_not_imported(path, tmp_path, monkeypatch):
    (tmp_path / "training_code.py").write_text("class Net: pass")
    monkeypatch.syspath_prepend(tmp_path)
    torch.save(__import__("training_code").Net(), path)
    del sys.modules["training_code"]
    assert load_checkpoint(path).name == "Net"
    assert "training_code" not in sys.modules


def test_attributes_are_never_set_on_real_objects(round_trip):
    with pytest.raises(ExportError, match="sets attributes on a set"):
        round_trip(Call(set, ([],), {"anything": 1}))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html></html>", "web page"),
        (b"\x89PNG\r\n", "not a PyTorch checkpoint"),
        (pickle.dumps({"a": 1}), "not a PyTorch checkpoint"),
    ],
)
def test_other_files_are_named(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(ExportError, match=cause):
        load_checkpoint(path)


def test_a_missing_file_is_named(path):
    with pytest.raises(ExportError, match="No such file"):
        load_checkpoint(path)


def test_a_truncated_file_is_refused(round_trip, path):
    round_trip(torch.ones(1000))
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(ExportError, match="damaged or incomplete"):
        load_checkpoint(path)


def test_a_changed_weight_is_refused(path):
    torch.save(torch.ones(1000), path)
    path.write_bytes(path.read_bytes().replace(np.float32(1).tobytes(), np.float32(2).tobytes(), 1))
    with pytest.raises(ExportError, match=r"damaged.*CRC"):
        load_checkpoint(path)


def test_a_file_saved_without_checksums_loads(path):
    with serialization_config.patch({"save.compute_crc32": False}):
        torch.save(torch.ones(3), path)
    assert load_checkpoint(path).tolist() == [1, 1, 1]


def test_torchscript_is_refused(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # deprecated
        torch.jit.trace(torch.nn.ReLU(), torch.zeros(1)).save(path)
    with pytest.raises(ExportError, match="TorchScript"):
        load_checkpoint(path)


@pytest.mark.parametrize(("member", "cause"), [("runs/best.pt", "unpack it"), ("model/archive_format", r"\.pt2")])
def test_other_archives_are_named(path, member, cause):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(member, "content")
    with pytest.raises(ExportError, match=cause):
        load_checkpoint(path)
