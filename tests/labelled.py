"""Small datasets on disk."""

import io

import cv2
import numpy as np
import PIL.Image
import tifffile

IMAGE = np.random.default_rng(0).integers(60, 200, (40, 80, 3), np.uint8)
MASK = cv2.rectangle(np.zeros((40, 80), np.uint8), (20, 10), (59, 29), 255, cv2.FILLED)
BOX, LINE = (0.25, 0.25, 0.75, 0.75), "0 0.5 0.5 0.5 0.5\n"
EDGES = "<xmin>20</xmin><ymin>10</ymin><xmax>60</xmax><ymax>30</ymax>"
SIZE = "<size><width>80</width><height>40</height></size>"
XML = f"<annotation>{SIZE}<object><name>dent</name><bndbox>{EDGES}</bndbox></object></annotation>"


def saved(picture, kind="PNG", **options):
    picture = PIL.Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    picture.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def tiff(samples, **options):
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file.getvalue()


def write(folder, *images):
    """Each argument is an image's name, or a dict from names to their content."""
    for entry in images:
        for name, content in (entry if isinstance(entry, dict) else {entry: IMAGE}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, np.ndarray):
                content = cv2.imencode(".png", content)[1].tobytes()
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def summary(items):
    return {
        item.path.stem: [(box.label, box.box) for box in item.boxes or ()] if item.defective else None for item in items
    }
