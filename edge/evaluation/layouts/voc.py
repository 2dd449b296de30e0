"""Pascal VOC: an XML file for each image, in Annotations/ or beside it."""

import codecs
import math
import re
from pathlib import Path
from xml.etree import ElementTree

from edge.bounded import MEGABYTE, read_bounded
from edge.errors import EdgeError
from edge.evaluation.datasets import Labelled
from edge.evaluation.layouts.folders import (
    Split,
    beside,
    child,
    files_under,
    images_folder,
    numbered_lines,
    pair_up,
    start_of,
)
from edge.evaluation.layouts.labelling import Labelling, class_name, within_the_image
from edge.evaluation.layouts.masks import Masks
from edge.imaging.files import is_image_name, read_image
from edge.result import Detection

_FOLDERS = ("annotations", "annotation", "xmls", "xml", "labels")
_LISTS = {"train": ("train.txt", "trainval.txt"), "test": ("test.txt", "val.txt")}
MAX_XML_BYTES = 16 * MEGABYTE
_DEFINITION = re.compile(rb"<!(ENTITY|ATTLIST)")
_SLACK = 0.02
"""Boxes often end a pixel or two outside the image."""


def read(root: Path, split: Split, masks: Masks, labelling: Labelling) -> list[Labelled]:
    """Empty for another layout."""
    if not any(map(_is_annotation, files_under(beside(root, _FOLDERS) or root, ".xml"))):
        return []
    folder = images_folder(root, split)
    images = _in_image_set(root, split, masks.images_under(folder))
    annotations = beside(folder, _FOLDERS) or child(folder, *_FOLDERS) or folder
    files = pair_up(images, folder, annotations, ".xml")
    if not any(files.values()):
        raise EdgeError(f"{annotations} has no annotations for the images in {folder}; each needs an .xml of its name")
    return labelling.by_boxes({path: _read_boxes(file, path) if file else None for path, file in files.items()}, ".xml")


def _is_annotation(path: Path) -> bool:
    if path.parent.name.lower() == "annotations":
        return True
    return b"<annotation" in start_of(path)


def _in_image_set(root: Path, split: Split, images: list[Path]) -> list[Path]:
    sets = child(root, "imagesets")
    sets = child(sets, "main") or sets
    lists = {name: child(sets, *files) for name, files in _LISTS.items()}
    if not any(lists.values()):
        return images
    if not (chosen := lists[split]):
        raise EdgeError(f"{sets} has no {' or '.join(_LISTS[split])}; add one, with an image's name on each line")
    by_stem = {path.stem.lower(): path for path in images}
    if not (wanted := _stems(chosen)):
        raise EdgeError(f"{chosen} is empty; write an image's name on each line, or remove the file")
    if missing := next((stem for stem in wanted if stem not in by_stem), None):
        raise EdgeError(f"{chosen}, line {wanted[missing]}: there is no image {missing!r}; add it or remove the line")
    # trainval.txt includes val.txt, which is the test split where there is no test.txt.
    held_out = _stems(lists["test"]) if chosen.stem.lower() == "trainval" and lists["test"] else {}
    return [by_stem[stem] for stem in wanted if stem not in held_out]


def _stems(listing: Path) -> dict[str, int]:
    names = ((Path(line.replace("\\", "/")), number) for number, line in numbered_lines(listing))
    return {(name.stem if is_image_name(name) else name.name).lower(): number for name, number in names}


def _read_boxes(path: Path, image: Path) -> tuple[Detection, ...]:
    """An object marked `difficult` counts like any other: it is a defect all the same."""
    content = read_bounded(path, MAX_XML_BYTES).removeprefix(codecs.BOM_UTF8).lstrip()
    if not content:
        raise EdgeError(f"{path} is empty; save it again, or write <annotation/> in it for a good part")
    if _DEFINITION.search(content.replace(b"\0", b"")):  # a few lines of them can stand for gigabytes
        raise EdgeError(f"{path} defines XML entities or attributes, which are not read; remove its <!DOCTYPE>")
    try:
        annotation = ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise EdgeError(f"{path} is not readable XML: {error}; save it again as UTF-8") from None
    if annotation.tag != "annotation":
        raise EdgeError(f"{path} holds <{annotation.tag}>, not Pascal VOC's <annotation>")
    objects = annotation.findall(".//object")
    if not objects:
        return ()
    width, height = (_number(annotation, f"size/{side}", path, "0") for side in ("width", "height"))
    if width <= 0 or height <= 0:
        height, width = read_image(image, gray=True).shape[:2]
    boxes = []
    for entry in objects:
        if not (name := class_name(entry.findtext("name", ""))):
            raise EdgeError(f"{path}: an <object> has no <name>")
        left, top, right, bottom = (_number(entry, f"bndbox/{edge}", path) for edge in ("xmin", "ymin", "xmax", "ymax"))
        (x1, x2), (y1, y2) = sorted((left / width, right / width)), sorted((top / height, bottom / height))
        if min(x1, y1) < -_SLACK or max(x2, y2) > 1 + _SLACK:
            raise EdgeError(
                f"{path}: the box {left:g}, {top:g}, {right:g}, {bottom:g} leaves the {width:g}x{height:g} image; "
                "correct the box or <size>"
            )
        boxes.append(Detection(name, 1, within_the_image(x1, y1, x2, y2)))
    return tuple(boxes)


def _number(element: ElementTree.Element, place: str, path: Path, default: str = "") -> float:
    text = element.findtext(place, "").strip() or default
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise EdgeError(f"{path}: {place} is {text[:40]!r}; it must be a number of pixels, such as 120 or 120.5")
