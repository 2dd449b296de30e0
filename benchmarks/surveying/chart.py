"""The main comparisons with peers as an SVG picture: a bar for each, of how many times faster we are."""

import math
from html import escape

from surveying.rows import Report
from surveying.tables import duration

_WIDTH, _TOP, _ROW, _BOTTOM = 940, 84, 40, 34
_MARGIN, _ONE_AT, _AXIS_END = 20, 410, 715
_BLUE, _RED, _GRAY = "#2166ac", "#b2182b", "#57606a"


def as_svg(report: Report) -> str:
    rows = [(row.name, row.comparison) for row in report.rows if row.comparison and row.comparison.charted]
    doublings = max(1, math.ceil(max((math.log2(1 / found.gap) for _, found in rows), default=1)))
    end = _TOP + _ROW * len(rows)

    def x_of(speed: float) -> float:
        return _ONE_AT + (_AXIS_END - _ONE_AT) * math.log2(speed) / doublings

    ours_at, theirs_at = _WIDTH - 110, _WIDTH - _MARGIN
    shapes = [
        f'<rect width="{_WIDTH}" height="{end + _BOTTOM}" fill="white"/>',
        _text(_MARGIN, 30, "How many times faster than the peer", 'font-size="17" font-weight="bold"'),
        _text(_MARGIN, 50, f"{report.hardware}. The scale is logarithmic.", f'fill="{_GRAY}" font-size="12"'),
        _text(ours_at, _TOP - 6, "edge", 'text-anchor="end" font-weight="bold"'),
        _text(theirs_at, _TOP - 6, "Peer", 'text-anchor="end" font-weight="bold"'),
    ]
    for speed in (2**doubling for doubling in range(doublings + 1)):
        shapes += [
            f'<path d="M{x_of(speed):.0f} {_TOP}V{end}" stroke="{_GRAY if speed == 1 else "#d8dee4"}"/>',
            _text(x_of(speed), end + 18, f"{speed}x", f'text-anchor="middle" fill="{_GRAY}" font-size="12"'),
        ]
    for number, (name, found) in enumerate(rows):
        top, (left, right) = _TOP + _ROW * number, sorted((_ONE_AT, x_of(1 / found.gap)))
        colour = _BLUE if found.gap <= 1 else _RED
        shapes += [
            _text(_MARGIN, top + 17, name.partition(" against ")[0].removesuffix(", auto")),
            _text(_MARGIN, top + 32, f"Peer: {found.against}", f'fill="{_GRAY}" font-size="11"'),
            f'<rect x="{left:.0f}" y="{top + 10}" width="{right - left:.0f}" height="20" fill="{colour}"/>',
            _text(right + 6, top + 25, f"{1 / found.gap:.1f}x", 'font-weight="bold"'),
            _text(ours_at, top + 25, duration(found.ours_ms), 'text-anchor="end"'),
            _text(theirs_at, top + 25, duration(found.theirs_ms), f'text-anchor="end" fill="{_GRAY}"'),
        ]
    frame = f'viewBox="0 0 {_WIDTH} {end + _BOTTOM}" font-family="Helvetica, Arial, sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame} fill="#1f2328">', *shapes, "</svg>\n"])


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'
