"""`edge inspect`"""

import os
import sys
from collections import Counter
from pathlib import Path

import click

from edge.cli import options


@click.command(cls=options.Command)
@options.bundle_argument
@click.argument("paths", nargs=-1, required=True, type=options.PATH)
@options.json_option
@click.option("--save", type=options.PATH, help="Write each image with its verdict and boxes into this folder.")
@options.backend_option
@options.precision_option
@options.threshold_option
@options.pixel_format_option
def inspect(
    bundle: Path,
    paths: tuple[Path, ...],
    as_json: bool,
    save: Path | None,
    backend: str,
    precision: str,
    threshold: float | None,
    pixel_format: str | None,
) -> None:
    """Judge image files, or every image below a folder.

    Exits with 0 when every image got pass or fail, 1 when any got error, and 2 for a wrong call.
    """
    from edge.cli.output import print_result, verdict_counts
    from edge.imaging.files import find_images, read_image
    from edge.imaging.formats import pixel_format_named
    from edge.imaging.overlay import save_overlay
    from edge.inspector import Inspector

    if pixel_format:
        pixel_format_named(pixel_format)
    files = find_images(paths)
    root = os.path.commonpath([os.path.abspath(file.parent) for file in files]) if save else ""  # noqa: PTH100
    counts: Counter[str] = Counter()
    with Inspector(bundle, backend, precision, threshold=threshold) as inspector:
        for file in files:
            result = inspector.inspect_file(file, pixel_format)
            counts[result.verdict] += 1
            print_result(result, str(file), as_json)
            if save and result.reason != "bad_frame":
                target = save / f"{os.path.relpath(file, root)}.{result.verdict}.png"
                save_overlay(read_image(file, pixel_format), result, target)
    if not as_json:
        click.echo(f"{verdict_counts(counts)} on {inspector.backend} {inspector.precision}", err=True)
    sys.exit(1 if counts["error"] else 0)
