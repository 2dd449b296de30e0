"""`edge-export`"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edge.cli import options
from edge_export.cli import shared, values

if TYPE_CHECKING:
    from edge_export.source import Source

_OWN = "Own model: "


@click.command(cls=shared.Command)
@click.argument("checkpoint", type=click.Path(path_type=Path, exists=True, dir_okay=False))
@shared.output_option
@click.option("--images", type=options.FOLDER, help="Frames from the line, to check on and to learn its conditions.")
@click.option("--imgsz", type=values.input_size, metavar="N|WxH", help="The model's input size.")
@shared.channels_option
@click.option("--int8", is_flag=True, help="Add INT8 for CPUs, calibrated on --images.")
@click.option("--labels", type=values.names, metavar="A,B,...", help="The class names, in the model's order.")
@shared.good_option
@options.threshold_option
@click.option("--iou", type=options.FRACTION, help="The overlap at which boxes merge.  [default: 0.45]")
@options.pixel_format_option
@click.option("--model", metavar="MODULE:CLASS", help=_OWN + "the class or function that CHECKPOINT's weights fit.")
@click.option(
    "--arg", multiple=True, callback=values.keyword_arguments, metavar="NAME=VALUE", help=_OWN + "for --model."
)
@click.option("--order", type=click.Choice(["rgb", "bgr", "gray"]), help=_OWN + "its channels.  [default: rgb or gray]")
@click.option("--scale", type=options.POSITIVE, help=_OWN + "multiplies the 8-bit pixels.  [default: 1/255]")
@click.option("--mean", type=values.numbers, metavar="X,...", help=_OWN + "subtracted after scaling.")
@click.option("--std", type=values.numbers, metavar="X,...", help=_OWN + "divides after that.")
@click.option("--fit", type=click.Choice(["stretch", "letterbox", "crop"]), help=_OWN + "[default: stretch]")
@click.option(
    "--interpolation",
    type=click.Choice(["pillow-bilinear", "pillow-bicubic", "linear", "area"]),
    help=_OWN + "linear and area are OpenCV's.  [default: pillow-bilinear, as torchvision's Resize]",
)
@click.option("--crop-fraction", type=click.FloatRange(0.01, 1), help=_OWN + "the share that --fit crop keeps.")
@click.option("--output-index", type=click.IntRange(0), help=_OWN + "which output holds the classes.")
@click.option("--scores", type=click.Choice(["logits", "probabilities", "lengths"]), help=_OWN + "what they are.")
@click.option(
    "--config",
    type=options.PATH,
    is_eager=True,
    expose_value=False,
    callback=values.defaults_from_file,
    help="A TOML file with any of these options.",
)
def export(output: Path, images: Path | None, int8: bool, pixel_format: str | None, **settings: Any) -> None:
    """Turn a trained model into a bundle, after checking that it gives the same results.

    CHECKPOINT is a YOLOv5 .pt or .onnx file, a checkpoint of edge-train, a torch.export .pt2 file, or the weights
    for --model.
    """
    from edge.imaging.files import find_images
    from edge_export.checkpoints.request import Request, load_source
    from edge_export.convert.bundling import check_request, make_bundle

    files = find_images([images]) if images else []
    check_request(output, files, int8)
    source = load_source(Request(**settings))
    click.echo(_describe(source))
    make_bundle(source, output, files, pixel_format=pixel_format, int8=int8, say=click.echo)
    if files and source.ranges:
        click.echo("The ranges are those of the model's training; --images does not change them.")
    if not (files or source.ranges):
        click.echo("Export with --images DIR, and the bundle will also refuse frames whose light or focus has changed.")


def _describe(source: "Source") -> str:
    from edge.evaluation.datasets import listed
    from edge.tasks import Classify

    task, spec, rule = source.task, source.preprocess, source.normalisation
    kind = f"Classifier ({task.scores})" if isinstance(task, Classify) else "Detector"
    return (
        f"{kind} of {listed(task.labels)}; good: {listed(task.good) or 'none'}; threshold {task.threshold:g}\n"
        f"Frames: {'gray' if spec.channels == 1 else 'colour'}, {spec.fit} to {spec.width}x{spec.height} "
        f"({spec.interpolation}). Network: {rule.order}, scale {rule.scale:.6g}, mean {list(rule.mean)}, "
        f"std {list(rule.std)}\n"
        "From " + ", ".join(f"{key}: {value}" for key, value in source.origin.items())
    )
