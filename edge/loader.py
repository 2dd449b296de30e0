"""Chooses a back end and precision for a bundle, and proves that they agree with its reference samples."""

import logging
from typing import NamedTuple, get_args

import cv2
import numpy as np

from edge import parity
from edge.backends import PRECISIONS, Backend, BackendName, Precision, open_backend
from edge.bundle import PIXELS, Bundle
from edge.errors import BackendError, BundleError

log = logging.getLogger(__name__)

# Below this, waking a second thread costs more than it saves, and takes a core from the cameras.
_MULTIPLY_ADDS_FOR_THREADS = 60_000_000


class Loaded(NamedTuple):
    backend: Backend
    name: BackendName
    precision: Precision
    agreement: parity.Agreement


def load(bundle: Bundle, backend: str = "auto", precision: str = "auto", threads: int | None = None) -> Loaded:
    """The first choice that loads and passes the self-test. What the caller named is never replaced."""
    if threads is None and bundle.manifest.multiply_adds < _MULTIPLY_ADDS_FOR_THREADS:
        threads = 1
    refusals = []
    for name, candidate in _choices(backend, precision):
        try:
            if reason := bundle.why_not(name, candidate):
                raise BackendError(reason)
            runner = open_backend(name, bundle.graph(candidate), candidate, threads)
            agreement = _self_test(bundle, runner, candidate)
        except BackendError as error:
            refusals.append(f"{name} {candidate}: {error}")
            log.debug("not using %s", refusals[-1])
            continue
        log.info("bundle %s runs on %s %s (%s)", bundle.id, name, candidate, runner.device)
        return Loaded(runner, name, candidate, agreement)
    raise BackendError(f"{bundle.path} cannot run on " + "; nor on ".join(refusals))


def _choices(backend: str, precision: str) -> list[tuple[BackendName, Precision]]:
    for setting, value, known in (("backend", backend, BackendName), ("precision", precision, Precision)):
        if value not in ("auto", *get_args(known)):
            raise BackendError(f"{setting} is {value!r}; choose auto, {', '.join(get_args(known))}")
    choices = [
        (name, candidate)
        for name, candidates in PRECISIONS.items()
        for candidate in candidates
        if backend in ("auto", name) and precision in ("auto", candidate)
    ]
    if not choices:
        able = [name for name, candidates in PRECISIONS.items() if precision in candidates]
        raise BackendError(f"{backend} does not run {precision}; that needs {' or '.join(able)}")
    return choices


def _self_test(bundle: Bundle, backend: Backend, precision: Precision) -> parity.Agreement:
    task, spec = bundle.manifest.task, bundle.manifest.preprocess
    buffer = backend.inputs.get(PIXELS)
    if buffer is None or buffer.shape != (1, spec.height, spec.width, spec.channels):
        raise BundleError(f"{bundle.path}: the graph's input does not match the manifest's preprocessing")
    pairs = []
    for reference in bundle.references():
        pixels = cv2.imdecode(np.frombuffer(bundle.read(reference.image), np.uint8), cv2.IMREAD_UNCHANGED)
        if pixels is None or pixels.shape != spec.shape:
            raise BundleError(f"{bundle.path / reference.image} is not an input of this model")
        buffer[...] = pixels.reshape(buffer.shape)
        outputs = backend.run()
        found, wanted = [output.shape for output in outputs], task.output_shapes(spec.height, spec.width)
        if found != wanted:
            raise BundleError(f"{bundle.path}: the graph's outputs are {found}; the manifest's labels need {wanted}")
        pairs.append((reference.expected, parity.observe(task, outputs, spec.place(spec.height, spec.width))))
    tolerance = parity.TOLERANCES[precision]
    agreement = parity.compare(pairs, task.threshold, tolerance)
    if fault := agreement.fault(tolerance):
        log.warning("%s fails the self-test of bundle %s: %s", precision, bundle.id, fault)
        raise BackendError(f"it disagrees with the bundle's reference samples: {fault}")
    return agreement
