"""An evaluation on a terminal."""

from edge.evaluation.verdicts import AS_SAVED, Evaluation

_MISTAKES_SHOWN = 10


def as_text(evaluation: Evaluation) -> str:
    figures = evaluation.figures
    lines = [
        f"{figures.images} images, bundle {evaluation.bundle} on {evaluation.backend} {evaluation.precision}, "
        f"threshold {evaluation.threshold:g}",
        "condition      accuracy  escapes  false rejects  errors",
        *(
            f"{name:13}  {_percent(row.accuracy):>8}  {row.escapes:7}  {row.false_rejects:13}  {row.errors:6}"
            for name, row in {AS_SAVED: figures, **evaluation.drift}.items()
        ),
        f"precision {_percent(figures.precision)}, recall {_percent(figures.recall)}, "
        f"specificity {_percent(figures.specificity)}, F1 {_percent(figures.f1)}",
    ]
    if evaluation.map50 is not None:
        lines.append(f"mAP50 {evaluation.map50:.4f}")
    if evaluation.seconds_per_image is not None:
        lines.append(f"{evaluation.seconds_per_image:.6f} s/image, without reading the file")
    for label, counts in evaluation.confusion.items():
        lines.append(f"{label!r} judged as " + ", ".join(f"{found!r}: {count}" for found, count in counts.items()))
    for mistake in evaluation.mistakes[:_MISTAKES_SHOWN]:
        lines.append(f"wrong: {mistake.source!r} got {mistake.verdict} ({mistake.message or f'{mistake.score:.3f}'})")
    if (more := len(evaluation.mistakes) - _MISTAKES_SHOWN) > 0:
        lines.append(f"and {more} more")
    return "\n".join(lines)


def _percent(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2%}"
