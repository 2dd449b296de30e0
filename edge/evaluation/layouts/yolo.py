"""YOLO: a text file for each image, in labels/ or beside it, and perhaps a data.yaml with the names and splits."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from edge.errors import EdgeError
from edge.evaluation.datasets import Labelled, sounds_good
from edge.evaluation.layouts.folders import (
    SPLIT_NAMES,
    Split,
    beside,
    child,
    entries,
    files_under,
    images_folder,
    numbered_lines,
    pair_up,
    place_of,
    split_name,
    start_of,
)
from edge.evaluation.layouts.labelling import Labelling, class_name, within_the_image
from edge.evaluation.layouts.masks import Masks
from edge.evaluation.layouts.yaml_file import read_yaml
from edge.imaging.files import images_under
from edge.result import Detection

_NAME_FILES = ("classes.txt", "obj.names", "classes.names")
_BOX_LINE = re.compile(rb"\d+(\.0+)?([ \t]+-?([01]?[.,])?\d+([eE][-+]?\d+)?){4}(\s|$)")
_DEEPEST_PLACE = 32


def read(root: Path, split: Split, masks: Masks, labelling: Labelling, labels: Sequence[str] | None) -> list[Labelled]:
    """Empty for another layout."""
    texts = files_under(beside(root, ["labels"]) or root, ".txt")
    if not any(beside(root, ["labels"]) or _is_label_file(path, root) for path in texts):
        return []
    described = _description(root)
    groups = _described_images(*described, split, masks) if described else {}
    if not groups:
        folder = images_folder(root, split)
        groups = {folder: masks.images_under(folder)}
    files: dict[Path, Path | None] = {}
    places = [beside(folder, ["labels"]) or child(folder, "labels") or folder for folder in groups]
    for (folder, images), place in zip(groups.items(), places, strict=True):
        files |= pair_up(images, folder, place, ".txt")
    if not any(files.values()):
        raise EdgeError(
            f"{places[0]} has no boxes for the images in {next(iter(groups))}; each needs a .txt of the same name"
        )
    if not all(files.values()):
        _refuse_strays(places, root, set(files.values()))
    own = (described and _described_names(*described)) or _listed_names([*places, places[0].parent, root])
    names = _choose_names(own, labels)
    return labelling.by_boxes(
        {path: _read_boxes(file, names) if file else None for path, file in files.items()}, ".txt"
    )


def _is_label_file(path: Path, root: Path) -> bool:
    if "labels" in (name.lower() for name in path.relative_to(root).parts[:-1]):
        return True
    return _holds_boxes(path)


def _holds_boxes(path: Path) -> bool:
    return bool(_BOX_LINE.match(start_of(path).lstrip()))


def _refuse_strays(places: Sequence[Path], root: Path, paired: set[Path | None]) -> None:
    """Their images may be there under other names, and would then count as good."""
    tops = {root, *(place.parent for place in places if place.name.lower() == "labels")}
    stems = {place_of(Path(image.name)) for top in tops for image in images_under(top)}
    for path in (path for place in dict.fromkeys(places) for path in files_under(place, ".txt")):
        if path not in paired and place_of(Path(path.name)) not in stems and _holds_boxes(path):
            raise EdgeError(f"{path} has boxes but no image; name it after its image, or remove it")


def _description(root: Path) -> tuple[Path, dict[str, Any]] | None:
    """data.yaml or the like, in the dataset or, when one split was named, above it."""
    near = [root.absolute().parent / "data.yaml", root.absolute().parent.parent / "data.yaml"]
    files = sorted(
        (path for path in entries(root) if path.suffix.lower() in (".yaml", ".yml")),
        key=lambda path: path.stem != "data",
    )
    above = (
        [path for path in near if path.is_file()]
        if split_name(root.absolute().name) or beside(root, ["labels"])
        else []
    )
    for path in (*files, *above):
        content = read_yaml(path)
        if isinstance(content, dict) and (classes := {key: content[key] for key in ("names", "nc") if key in content}):
            return path, content if path in files else classes
    if files and files[0].stem == "data":  # to pass over it would lose its splits too
        raise EdgeError(f"{files[0]} has no classes; add a line such as names: [crack, dent], or remove the file")
    return None


def _described_images(path: Path, content: Mapping[str, Any], split: Split, masks: Masks) -> dict[Path, list[Path]]:
    """By folder. Empty where the file names no splits, or its paths all lead nowhere."""
    for key in SPLIT_NAMES[split]:
        value = content.get(key) or []
        places = [_locate(path.parent, str(entry)) for entry in (value if isinstance(value, list) else [value])]
        if not any(places):
            continue
        groups: dict[Path, list[Path]] = {}
        for place in dict.fromkeys(places):
            if place is None:
                raise EdgeError(f"{path}: only some of the places under {key!r} exist in {path.parent}")
            if place.is_dir():
                folder = child(place, "images") or place
                groups[folder] = masks.images_under(folder)
                continue
            for number, line in numbered_lines(place):
                if not (image := _locate(path.parent, line)):
                    raise EdgeError(f"{place}, line {number}: there is no image {line[:200]!r} in {path.parent}")
                groups.setdefault(image.parent, []).append(image)
        return groups
    others = [content.get(key) for names in SPLIT_NAMES.values() for key in names]
    if any(isinstance(other, str) and _locate(path.parent, other) for other in others):
        # Falling back on the folders could mix the other split in.
        written = {key: content[key] for key in SPLIT_NAMES[split] if content.get(key)} or "nothing"
        raise EdgeError(
            f"{path} gives {written} for the {split} images; name a folder or list that is in {path.parent}"
        )
    return {}


def _locate(root: Path, written: str) -> Path | None:
    """Such paths are often another machine's, so the longest ending that exists in the dataset counts."""
    parts = [part for part in re.split(r"[\\/]", written) if part not in ("", ".", "..")][-_DEEPEST_PLACE:]
    endings = (root.joinpath(*parts[start:]) for start in range(len(parts)))
    return next((path for path in endings if os.path.exists(path)), None)  # noqa: PTH110 (a name may be too long)


def _described_names(path: Path, content: Mapping[str, Any]) -> list[str]:
    names = content.get("names", [])
    if isinstance(names, dict) and set(names) == set(map(str, range(len(names)))):
        names = [names[str(index)] for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise EdgeError(f"{path}: names is {str(names)[:80]!r}; list them, or number them from 0 without gaps")
    return list(map(class_name, names))


def _listed_names(folders: Sequence[Path]) -> list[str]:
    listing = next((path for folder in folders if (path := child(folder, *_NAME_FILES))), None)
    if not listing:
        return []
    if not (lines := numbered_lines(listing)):
        raise EdgeError(f"{listing} is empty; write a class's name on each line, or remove the file")
    return [class_name(line) for _, line in lines]


def _choose_names(own: Sequence[str], given: Sequence[str] | None) -> Sequence[str]:
    """The dataset's own names, unless `given` is the same classes under other names."""
    if not own or not given:
        return given or own
    spellings = {name.casefold(): name for name in given}
    if any(name.casefold() in spellings for name in own):
        return [name if name in given else spellings.get(name.casefold(), name) for name in own]
    return given if list(map(sounds_good, own)) == list(map(sounds_good, given)) else own


def _read_boxes(path: Path, names: Sequence[str]) -> tuple[Detection, ...]:
    """A line of a segmentation label, with a polygon, gives the box around it."""
    boxes = []
    for number, line in numbered_lines(path):
        place = f"{path}, line {number}"
        try:
            index, *values = map(float, line.split())
        except ValueError:
            values = []
        if len(values) < 4 or len(values) % 2:
            raise EdgeError(f"{place}: {line[:80]!r} is not 'class x y width height'")
        if not (index.is_integer() and index >= 0) or (names and index >= len(names)):
            known = f"one of 0 to {len(names) - 1}" if names else "a whole number from 0"
            raise EdgeError(f"{place}: class {index:g} is not {known}")
        if not all(-0.01 <= value <= 1.01 for value in values):
            raise EdgeError(f"{place}: coordinates must be fractions of the image, from 0 to 1")
        if len(values) == 4:
            x, y, width, height = values
            values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        xs, ys = values[::2], values[1::2]
        box = within_the_image(min(xs), min(ys), max(xs), max(ys))
        boxes.append(Detection(names[int(index)] if names else f"class{index:.0f}", 1, box))
    return tuple(boxes)
