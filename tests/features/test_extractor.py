from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from helpers import run
from numba.core import event

from edge.errors import EdgeError
from edge.features import NAMES, Extractor, describe
from edge.features.catalogue import FAMILIES
from edge.features.extractor import Formulas


def test_a_selection_comes_in_the_order_asked(part):
    names = ["lempel_ziv", "hu_2", "intensity_mean", "hu_1", "lempel_ziv"]
    values, everything = Extractor(names)(part), describe(part)
    assert values.dtype == np.float64
    assert values.tolist() == [everything[name] for name in names]
    assert list(describe(part, iter(names[:4]))) == names[:4]
    assert describe(part, []) == {}


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.names[0])
def test_each_family_runs_alone(extractor, part, family):
    assert describe(part, family.names).items() <= describe(part).items()
    products = extractor.measure(part)
    assert Formulas(family.names)({name: products[name] for name in family.passes}).shape == (len(family.names),)


def test_only_the_passes_needed_run(part):
    assert list(Extractor(["intensity_mean"]).measure(part)) == ["gray", "histogram"]
    assert list(Extractor(["spot_4_dark"]).measure(part)) == ["gray", "totals", "pyramid", "spots"]


def test_libraries_are_imported_only_when_needed():
    script = """if True:
        import sys, edge.features
        assert "numba" not in sys.modules
        edge.features.Extractor(["lempel_ziv"])
        print(*sorted(name for name in sys.modules if name.startswith("edge.features.passes.")))
    """
    loaded = run("python", "-c", script).stdout.split()
    assert loaded == ["edge.features.passes.phrases", "edge.features.passes.totals"]


def test_runs_without_the_reference_libraries(extractor):
    script = """if True:
        import sys
        sys.modules.update(scipy=None, skimage=None, pywt=None)
        import numpy, edge.features
        print(len(edge.features.describe(numpy.eye(40, dtype="uint8"))))
    """
    assert int(run("python", "-c", script).stdout) == len(NAMES)


@pytest.mark.parametrize(
    "view",
    [
        np.asfortranarray,
        lambda gray: gray[::-1, ::3],
        lambda gray: gray[:, :1],
        lambda gray: gray[:1],
        lambda gray: gray[..., None],
        lambda gray: np.broadcast_to(gray[0], gray.shape),
        lambda gray: np.frombuffer(gray.tobytes(), np.uint8).reshape(gray.shape),
    ],
    ids=["fortran", "strided", "column", "row", "one channel", "broadcast", "read-only"],
)
def test_any_layout_gives_the_same_values_and_compiles_nothing(extractor, part, view):
    pixels = view(part)
    plain = pixels.reshape(pixels.shape[:2]).copy()
    with event.install_recorder("numba:compiler_lock") as compilations:
        np.testing.assert_array_equal(extractor(pixels), extractor(plain))
    assert not compilations.buffer
    np.testing.assert_array_equal(pixels.reshape(plain.shape), plain)


def test_colour_is_taken_as_bgr(part):
    colour = np.dstack([part, part[::-1], 255 - part])[:, ::2]
    assert describe(colour) == describe(cv2.cvtColor(colour, cv2.COLOR_BGR2GRAY))


def test_sums_do_not_overflow_on_a_large_frame():
    gray = np.full((4200, 4201), 255, np.uint8)
    gray.reshape(-1)[::2] = 0
    values = describe(gray)
    assert np.isfinite(list(values.values())).all()
    expected = {"intensity_std": 127.5, "fft_power": 127.5**2, "poincare_sd1": 255 / 2**0.5, "zero_crossings": 1}
    assert {name: values[name] for name in expected} == pytest.approx(expected)


def test_threads_may_share_an_extractor(extractor, part):
    frames = [np.roll(part, shift)[shift:] for shift in range(40)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(extractor, frames)), list(map(extractor, frames)))


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (None, "is a NoneType"),
        ([[1, 2]], "is a list"),
        (np.zeros((4, 4)), "are float64"),
        (np.zeros((4, 4), np.uint16), "are uint16"),
        (np.zeros(4, np.uint8), r"shape \[4\]"),
        (np.zeros((4, 4, 4), np.uint8), r"shape \[4, 4, 4\]"),
        (np.zeros((0, 4), np.uint8), "is 4x0"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000)), "100 megapixels"),
    ],
)
def test_other_pixels_are_refused(extractor, pixels, message):
    with pytest.raises(EdgeError, match=message):
        extractor(pixels)


@pytest.mark.parametrize(
    ("names", "message"),
    [(["hog_meen"], "did you mean hog_mean"), ([7], "no descriptor 7"), ("hog_mean", "give a list")],
)
def test_wrong_names_are_refused(part, names, message):
    with pytest.raises(EdgeError, match=message):
        describe(part, names)
