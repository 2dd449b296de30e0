import cv2
import numpy as np
import pytest
import torch
from handmade import scene
from yolov5_checkpoints import save_tiny_classifier, save_tiny_detector

from edge import Inspector


@pytest.fixture
def classifier(tmp_path):
    return save_tiny_classifier(tmp_path / "best.pt")


def write_frames(folder, *shapes):
    folder.mkdir()
    for index, shape in enumerate(shapes):
        cv2.imwrite(str(folder / f"{index}.png"), np.random.default_rng(index).integers(40, 200, shape, np.uint8))
    return folder


def sees_the_margin(bundle):
    frame = scene((108, 192, 3))
    marked = frame.copy()
    marked[:, :40, 2] = 255
    with Inspector(bundle, precision="f32") as inspector:
        return abs(inspector.inspect(frame).score - inspector.inspect(marked).score) > 0


def test_a_yolov5_classifier_crops_only_when_asked(export, classifier, tmp_path):
    oblong, square = write_frames(tmp_path / "oblong", (96, 96), (90, 100)), write_frames(tmp_path / "square", (96, 96))
    assert "Choose --fit" in export(classifier, tmp_path / "b", status=2)
    assert "Choose --fit" in export(classifier, tmp_path / "b", "--images", oblong, status=2)
    assert "stretch to" in export(classifier, tmp_path / "b", "--images", square)


def test_a_yolov5_classifier_says_what_it_misses(export, classifier, tmp_path):
    last = export(classifier, tmp_path / "b", "--fit", "crop").splitlines()[-1]
    assert last.startswith("WARNING: the model sees only the middle 1080x1080 of a 1920x1080 frame")
    assert not sees_the_margin(tmp_path / "b")


def test_it_can_be_shown_the_whole_frame(export, classifier, tmp_path):
    assert "WARNING" not in export(classifier, tmp_path / "b", "--fit", "stretch")
    assert sees_the_margin(tmp_path / "b")


@pytest.mark.parametrize(
    ("shapes", "said"),
    [
        ([(96, 96), (160, 120), (90, 100)], "middle 120x120 of a 120x160 frame. A defect in the other 25% will pass"),
        ([(96, 96)], "It sees the whole of these frames"),
    ],
)
def test_the_worst_of_the_lines_frames_is_reported(export, classifier, tmp_path, shapes, said):
    frames = write_frames(tmp_path / "frames", *shapes)
    assert said in export(classifier, tmp_path / "b", "--fit", "crop", "--images", frames)


def test_an_own_model_crops_only_when_asked_and_says_so(export, tmp_path):
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(32 * 32, 2)).eval()
    torch.export.save(torch.export.export(model, (torch.zeros(1, 1, 32, 32),)), tmp_path / "own.pt2")
    call = tmp_path / "own.pt2", tmp_path / "b", "--labels", "bad,good"
    assert "WARNING" not in export(*call)
    assert sees_the_margin(tmp_path / "b")
    frames = write_frames(tmp_path / "frames", (64, 64))
    assert "middle 56x56 of a 64x64" in export(*call, "--fit", "crop", "--crop-fraction", 0.875, "--images", frames)


def test_a_yolov5_detector_keeps_its_fit(export, tmp_path):
    detector = save_tiny_detector(tmp_path / "best.pt")
    assert "--fit does not apply" in export(detector, tmp_path / "b", "--fit", "crop", status=2)
