"""`edge-train`"""

from pathlib import Path
from typing import Any

import click

from edge.cli import options
from edge_export.cli import shared


@click.group()
def train() -> None:
    """Train a model on your images and export it as a bundle."""


@train.command(cls=shared.Command)
@click.argument("dataset", type=options.FOLDER)
@shared.output_option
@click.option("--model", type=click.Choice(["compact"]), default="compact", show_default=True)
@shared.good_option
@click.option("--seed", type=click.IntRange(0, 2**32), default=0, show_default=True)
@click.option("--steps", type=click.IntRange(10), help="Batches to train on.  [default: by the dataset's size]")
@click.option("--imgsz", "size", type=click.IntRange(32, 4096), default=256, help="Raise it for tiny defects.")
@shared.channels_option
@click.option("--upright", is_flag=True, help="Never mirror or turn images: orientation is part of the check.")
@click.option("--threshold", type=options.FRACTION, default=0.5, help="The score at which a part fails.")
@options.pixel_format_option
def classifier(dataset: Path, output: Path, **settings: Any) -> None:
    """Train a classifier on DATASET, which has one folder of images per class."""
    from edge.evaluation.text import as_text
    from edge_export.training.classifier import Settings, train_classifier

    evaluation = train_classifier(dataset, output, Settings(**settings), click.echo)
    click.echo(f"Validation: {as_text(evaluation)}")
