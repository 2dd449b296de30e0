"""Evaluations as one HTML page that needs no other file, no script and no network."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath

import jinja2
import msgspec

from edge.evaluation import charts
from edge.evaluation.descriptor_plots import SAMPLE_PER_SIDE, Plotter
from edge.evaluation.pictures import Album
from edge.evaluation.pooled import Pooled, spread_text
from edge.evaluation.records import Evaluation, encodable
from edge.evaluation.text import percent
from edge.evaluation.thresholds import rate_bound

_PICTURES_PER_PAGE, _FEWEST_PER_MODEL, _MOST_PER_MODEL = 96, 4, 24
_SIDE_ALONE, _SIDE_COMPARED = 512, 288


def write_report(path: Path, evaluations: Mapping[str, Sequence[Evaluation]], title: str) -> None:
    """Writes the page, and `evaluations` as JSON under the same name with the suffix .json.

    `evaluations` gives each model's name one Evaluation per split. Pictures and descriptor plots are read from the
    files that they name.
    """
    write_page(path, evaluations, title)
    path.with_suffix(".json").write_bytes(msgspec.json.encode(dict(evaluations)))


def write_page(path: Path, evaluations: Mapping[str, Sequence[Evaluation]], title: str) -> None:
    models = [Pooled(name, splits) for name, splits in evaluations.items() if splits]
    models.sort(key=lambda model: -model.as_saved.accuracy.mean if model.as_saved.accuracy else 0)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("edge.evaluation"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=percent, spread=spread_text, share=_share, short_path=_short_path)
    environment.globals.update(
        charts=charts,
        rate_bound=rate_bound,
        plotter=Plotter(),
        sample_per_side=SAMPLE_PER_SIDE,
        album=Album(_SIDE_ALONE if len(models) == 1 else _SIDE_COMPARED),
        pictures_per_model=min(_MOST_PER_MODEL, max(_FEWEST_PER_MODEL, _PICTURES_PER_PAGE // max(1, len(models)))),
    )
    page = environment.get_template("report.html").render(
        title=title,
        models=models,
        compared=sum(len(model.splits) for model in models) > 1,
        conditions=list(dict.fromkeys(name for model in models for name in model.conditions)),
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(encodable(page), encoding="utf-8")


def _share(part: int, whole: int) -> str:
    return percent(part / whole if whole else None)


def _short_path(source: str) -> str:
    return str(PurePath(*PurePath(source).parts[-2:]))
