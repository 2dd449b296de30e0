"""`edge evaluate`"""

from pathlib import Path

import click

from edge.cli import options


@click.command(cls=options.Command)
@options.bundle_argument
@click.argument("dataset", type=options.FOLDER)
@options.json_option
@click.option("--good", multiple=True, help="The folder of good parts, if the bundle's labels do not tell.")
@click.option("--drift/--no-drift", default=True, help="Also under changed light, noise and a quarter turn.")
@options.backend_option
@options.precision_option
@options.threshold_option
@options.pixel_format_option
def evaluate(
    bundle: Path,
    dataset: Path,
    as_json: bool,
    good: tuple[str, ...],
    drift: bool,
    backend: str,
    precision: str,
    threshold: float | None,
    pixel_format: str | None,
) -> None:
    """Count right and wrong verdicts on labelled images.

    DATASET has a folder per class or, for a detector, YOLO's images/ and labels/.
    """
    import msgspec

    from edge.evaluation.dataset_run import evaluate_dataset
    from edge.evaluation.text import as_text
    from edge.inspector import Inspector

    with Inspector(bundle, backend, precision, threshold=threshold) as inspector:
        evaluation = evaluate_dataset(inspector, dataset, good, drift, pixel_format)
    click.echo(msgspec.json.encode(evaluation) if as_json else as_text(evaluation))
