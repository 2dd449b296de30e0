"""A frame with its verdict and boxes drawn on, for people."""

from pathlib import Path

import cv2

from edge.frame import Image
from edge.result import Result

_BGR = {"pass": (40, 140, 30), "fail": (30, 30, 210), "error": (0, 120, 220)}
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def save_overlay(image: Image, result: Result, path: Path) -> None:
    picture = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image.copy()
    colour = _BGR[result.verdict]
    scale = max(0.4, max(image.shape) / 1200)
    thickness, line_height = max(1, round(scale * 1.5)), round(scale * 36)
    # The verdict goes in a bar above the frame, where it cannot hide a defect.
    picture = cv2.copyMakeBorder(picture, line_height, 0, 0, 0, cv2.BORDER_CONSTANT, value=colour)

    def write(text: str, left: int, bottom: int) -> None:
        (width, _), _ = cv2.getTextSize(text, _FONT, scale, thickness)
        left = max(0, min(left, picture.shape[1] - width))
        cv2.rectangle(picture, (left, bottom - line_height), (left + width, bottom), colour, cv2.FILLED)
        cv2.putText(picture, text, (left, bottom - line_height // 4), _FONT, scale, (255,) * 3, thickness, cv2.LINE_AA)

    for detection in reversed(result.detections):
        left, top, right, bottom = map(round, detection.box)
        cv2.rectangle(picture, (left, top + line_height), (right, bottom + line_height), colour, thickness + 1)
        write(f"{detection.label} {detection.score:.2f}", left, max(top + line_height, 2 * line_height))
    detail = result.reason if result.verdict == "error" else f"{result.score:.3f} {result.label or ''}"
    write(f" {result.verdict.upper()} {detail}", 0, line_height)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".png", picture)[1].tobytes())
