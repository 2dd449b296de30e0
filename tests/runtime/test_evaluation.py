import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from edge.errors import EdgeError
from edge.evaluation.datasets import good_labels
from edge.evaluation.detections import mean_average_precision, read_yolo_dataset, yolo_images
from edge.result import Detection
from edge.tasks import Detect

TASK = Detect(labels=("crack", "dent"), good=(), threshold=0.25, levels=())


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("ok_front", "def_front"),
        ("OK", "NOK"),
        ("OK", "Not OK"),
        ("good", "no_good"),
        ("0_Good", "1_NotGood"),
        ("normal", "abnormal"),
        ("non-defective", "defective"),
        ("NoDefect", "Defect"),
        ("iO", "niO"),
        ("pass", "fail"),
    ],
)
def test_the_good_class_is_recognised(good, bad):
    assert good_labels([bad, good]) == (good,)


@pytest.mark.parametrize("labels", [("a", "b"), ("positive", "negative"), ("ok", "good", "bad"), ("not_ok", "x")])
def test_an_unclear_good_class_is_asked_for(labels):
    with pytest.raises(EdgeError, match="--good"):
        good_labels(labels)


def coco(images, scored):
    boxes = [(image, box) for image, found in enumerate(images) for box in found]
    annotations = []
    for number, (image, box) in enumerate(boxes, 1):
        left, top, right, bottom = box.box
        entry = {"id": number, "image_id": image, "category_id": int(box.label), "iscrowd": 0, "area": 1}
        annotations.append(
            entry | {"bbox": [left, top, right - left, bottom - top]} | ({"score": box.score} if scored else {})
        )
    dataset = COCO()
    dataset.dataset = {
        "images": [{"id": image} for image in range(len(images))],
        "categories": [{"id": label} for label in range(4)],
        "annotations": annotations,
    }
    dataset.createIndex()
    return dataset


def test_map50_equals_pycocotools():
    rng = np.random.default_rng(0)

    def box(corner):
        return Detection(str(rng.integers(3)), rng.random(), (*corner, *(corner + rng.uniform(30, 50, 2))))

    truth = [[box(rng.uniform(0, 100, 2)) for _ in range(rng.integers(6))] for _ in range(40)]
    found = [[box(np.add(true.box[:2], rng.normal(0, 5, 2))) for true in boxes * 3] for boxes in truth]
    judge = COCOeval(coco(truth, False), coco(found, True), "bbox")
    judge.evaluate()
    judge.accumulate()
    judge.summarize()
    assert 0.1 < judge.stats[1] == pytest.approx(mean_average_precision(zip(truth, found, strict=True)))


def yolo_dataset(folder, text):
    for name, content in {"images/val/a.JPG": b"", "images/val/b.jpg": b"", "labels/val/a.txt": text}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return read_yolo_dataset(yolo_images(folder), TASK)


def test_label_files_as_windows_saves_them(tmp_path):
    first, second = yolo_dataset(tmp_path, b"\xef\xbb\xbf1\t0.5 0.5 0.5 1 \r\n\r\n")
    assert first.boxes == (Detection("dent", 1, (0.25, 0, 0.75, 1)),)
    assert (first.defective, second.defective) == (True, False)


@pytest.mark.parametrize(
    ("line", "cause"),
    [(b"0 0,5 0,5 0,1 0,1", "is not 'class"), (b"2 .5 .5 .1 .1", "class 2"), (b"0 50 50 9 9", "fractions")],
)
def test_a_bad_label_names_its_line(tmp_path, line, cause):
    with pytest.raises(EdgeError, match=f"a.txt, line 2: .*{cause}"):
        yolo_dataset(tmp_path, b"\n" + line)
