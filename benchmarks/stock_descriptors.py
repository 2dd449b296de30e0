"""Every descriptor as one would write it with scikit-image, SciPy, PyWavelets, OpenCV and NumPy.

It shares no code with `edge.features`: the tests take it for the truth, and descriptors.py for the speed to beat.
"""

import math
from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
import pywt
from numpy.typing import NDArray
from scipy import fft, ndimage, stats
from skimage import feature, measure

Array = NDArray[Any]
Values = dict[str, Any]


def _ratio(numerator: Any, denominator: Any) -> Any:
    return numerator / denominator if denominator else 0.0


def _mean(values: Array) -> Any:
    return values.mean() if values.size else 0.0


def _peakedness(values: Array) -> Any:
    squares = values**2
    return _ratio(_mean(squares**2) ** 0.25, _mean(squares) ** 0.5)


def _named(prefix: str, values: Values | Iterable[Any], first: int = 0) -> Values:
    items = values.items() if isinstance(values, dict) else enumerate(values, first)
    return {f"{prefix}_{name}": value for name, value in items}


def block_means(gray: Array, halvings: int) -> Array:
    means = gray.astype(float)
    for _ in range(halvings):
        even = np.pad(means, [(0, side % 2) for side in means.shape], "edge")
        means = cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return means


def intensity(gray: Array) -> Values:
    pixels = gray.ravel().astype(float)
    mean, std = pixels.mean(), pixels.std()
    p01, p05, p25, median, p75, p95, p99 = np.percentile(gray, [1, 5, 25, 50, 75, 95, 99])
    values = {"mean": mean, "std": std, "min": gray.min(), "max": gray.max(), "range": np.ptp(gray)}
    values |= {"p05": p05, "median": median, "p95": p95, "iqr": p75 - p25, "variation": _ratio(std, mean)}
    values |= {"skewness": stats.skew(pixels) if std else 0, "kurtosis": stats.kurtosis(pixels) if std else 0}
    values |= {"dark_tail": _ratio(mean - p01, std), "bright_tail": _ratio(p99 - mean, std)}
    return _named("intensity", values)


def entropies(gray: Array) -> Values:
    counts = np.bincount(gray.ravel()).astype(float)
    transformed = {"sqrt": np.sqrt(counts), "log": np.log1p(counts), "square": counts**2}
    values = {name: stats.entropy(weights, base=2) for name, weights in transformed.items()}
    values["image"] = measure.shannon_entropy(gray)
    values["deficit"] = stats.norm.entropy(scale=math.sqrt(gray.var() + 1 / 12)) / math.log(2) - values["image"]
    return _named("entropy", values)


def binary_patterns(gray: Array) -> Values:
    values: Values = {}
    for prefix, image in (("lbp", gray), ("lbp_coarse", (16 * block_means(gray, 2)).astype(np.uint16))):
        classes = feature.local_binary_pattern(image, 8, 1, "uniform")
        counts = np.bincount(classes.astype(int).ravel(), minlength=10)
        values |= _named(prefix, counts / image.size) | {f"{prefix}_entropy": stats.entropy(counts, base=2)}
    return values


def pair_counts(gray: Array, symmetric: bool) -> Array:
    counts: Array = feature.graycomatrix(gray // 4, [1, 4], np.arange(4) * np.pi / 4, levels=64, symmetric=symmetric)
    return counts


def cooccurrence(gray: Array) -> Values:
    matrices = pair_counts(gray, symmetric=True)
    values: Values = {}
    for name in ("contrast", "dissimilarity", "homogeneity", "energy", "correlation", "entropy"):
        for distance, by_angle in zip((1, 4), feature.graycoprops(matrices, name), strict=True):
            values |= _named(f"glcm_{distance}_{name}", {"mean": by_angle.mean(), "range": np.ptp(by_angle)})
    return values


def oriented_gradients(gray: Array) -> Values:
    vector = feature.hog(gray, 9, (8, 8), (2, 2), "L2-Hys") if min(gray.shape) >= 16 else np.zeros(9)
    bins = vector.reshape(-1, 9).sum(axis=0)
    entropy = stats.entropy(bins, base=2) if bins.any() else 0
    peak = _ratio(bins.max(), bins.sum())
    return _named("hog", {"mean": vector.mean(), "std": vector.std(), "peak": peak, "entropy": entropy})


def edges(gray: Array) -> Values:
    power = (cv2.Sobel(gray, cv2.CV_64F, 1, 0) ** 2 + cv2.Sobel(gray, cv2.CV_64F, 0, 1) ** 2)[1:-1, 1:-1]
    # From whole numbers, because a gradient can lie exactly on a threshold.
    variance = (gray.size * int(np.square(gray, dtype=int).sum()) - int(gray.sum()) ** 2) / gray.size**2
    magnitude, std = np.sqrt(power), math.sqrt(variance)
    mean, factors = _mean(magnitude), {"faint": 0.5, "medium": 1, "strong": 2}
    return {
        "edge_density": _mean(magnitude > 100),
        **_named("edge_density", {name: _mean(power > factor**2 * variance) for name, factor in factors.items()}),
        "gradient_mean": mean,
        "gradient_relative_mean": _ratio(mean, std),
        "gradient_relative_max": _ratio(magnitude.max(initial=0), std),
        "gradient_variation": magnitude.std() / mean if mean else 0,
    }


def hu(gray: Array) -> Values:
    return _named("hu", cv2.HuMoments(cv2.moments(gray / (gray.mean() or 1))).ravel(), first=1)


def fourier(gray: Array) -> Values:
    height, width = (fft.next_fast_len(side, real=True) for side in gray.shape)
    magnitude = np.abs(fft.fft2(gray - gray.mean(), (height, width))) / math.sqrt(gray.size)
    power = magnitude**2
    down, across = (np.rint(fft.fftfreq(side) * height * width).astype(int) ** 2 for side in (height, width))
    borders = [math.ceil((height * width / period) ** 2) for period in (128, 64, 32, 16, 8, 4)]
    bands = np.bincount(np.digitize(down[:, None] + across, borders).ravel(), power.ravel(), minlength=7)
    values = {"mean": magnitude.mean(), "std": magnitude.std(), "max": magnitude.max(), "power": power.mean()}
    values["flatness"] = _ratio(values["mean"], math.sqrt(values["power"]))
    values["entropy"] = stats.entropy(magnitude.ravel(), base=magnitude.size) if values["max"] else 0
    return _named("fft", values | _named("band", np.sqrt(bands / (bands.sum() or 1))))


def wavelets(gray: Array) -> Values:
    approximation, std, values = gray.astype(float), gray.std(), {}
    for level in range(1, 5):
        approximation, bands = pywt.dwt2(approximation, "haar", "symmetric")
        details = np.round(np.stack(bands), 6)  # they are sixteenths, and a ratio of rounding errors means nothing
        squares = details**2
        values[f"{level}_mean"] = np.abs(details).mean()
        values[f"{level}_relative_rms"] = _ratio(math.sqrt(squares.mean()), std)
        values[f"{level}_diagonal"] = _ratio(squares[2].sum(), squares.sum())
        values[f"{level}_peakedness"] = _peakedness(details)
    return _named("wavelet", values)


def spots(gray: Array) -> Values:
    std = gray.std()
    values: Values = {}
    second, first, centre = np.array([1, -2, 1]), np.array([-0.5, 0, 0.5]), np.array([0, 1, 0])
    stencils = np.outer(second, centre), np.outer(first, first), np.outer(centre, second)
    for level in (1, 2, 3):
        smooth = ndimage.correlate(block_means(gray, level), np.outer([1, 2, 1], [1, 2, 1]) / 16)
        hessian = [ndimage.correlate(smooth, stencil)[2:-2, 2:-2] for stencil in stencils]
        larger, smaller = feature.hessian_matrix_eigvals(hessian)
        dark, bright = np.maximum(smaller, 0), np.maximum(-larger, 0)
        absolute = {"dark": dark.max(initial=0), "bright": bright.max(initial=0)}
        absolute["rms"] = math.sqrt(_mean((dark + bright) ** 2))
        relative = {name: _ratio(value, std) for name, value in absolute.items()}
        values |= _named(f"spot_{2**level}", relative | {"peakedness": _peakedness(dark + bright)})
    return values


def bispectrum(gray: Array) -> Values:
    means = (block_means(gray, 3) - gray.mean()) / (gray.std() or 1)
    low, high = np.array([(f, g) for f in range(1, 17) for g in range(f, 17) if f + g <= 16]).T
    estimates = []
    for lines in (means, means.T):
        spectra = fft.rfft(np.pad(lines, [(0, 0), (0, -lines.shape[1] % 32)]).reshape(-1, 32), norm="forward")
        estimates.append(np.abs(np.mean(spectra[:, low] * spectra[:, high] * spectra[:, low + high].conj(), axis=0)))
    magnitudes = np.mean(estimates, axis=0)
    return {"bispectrum_mean": magnitudes.mean(), "bispectrum_max": magnitudes.max()}


def sequence(gray: Array) -> Values:
    pixels = gray.ravel().astype(float)
    steps, katz = np.diff(pixels), 1.0
    if steps.size > 1:
        length = np.sqrt(1 + steps**2).sum()
        reach = math.sqrt(np.max(np.arange(pixels.size) ** 2 + (pixels - pixels[0]) ** 2))
        scale = math.log(steps.size)
        katz = scale / max(scale + math.log(reach / length), scale / 2)
    sd1, sd2 = (axis.std() / math.sqrt(2) if steps.size else 0 for axis in (steps, pixels[1:] + pixels[:-1]))
    return {
        "katz_dimension": katz,
        **_named("poincare", {"sd1": sd1, "sd2": sd2, "ratio": _ratio(sd1, sd2)}),
        "zero_crossings": _mean(np.diff(pixels > pixels.mean())),
        "slope_crossings": _mean(steps[1:] * steps[:-1] < 0),
    }


def lempel_ziv(gray: Array) -> Values:
    bits, count = (gray > gray.mean()).tobytes().decode(), 0
    for start in range(0, len(bits), 1024):
        phrases, phrase = set(), ""
        for bit in bits[start : start + 1024]:
            phrase += bit
            if phrase not in phrases:
                phrases.add(phrase)
                phrase = ""
        count += len(phrases) + bool(phrase)
    return {"lempel_ziv": count / gray.size}


FAMILIES = (
    *(intensity, entropies, binary_patterns, cooccurrence, oriented_gradients, edges, hu),
    *(fourier, wavelets, spots, bispectrum, sequence, lempel_ziv),
)


def describe(gray: Array) -> dict[str, float]:
    return {name: float(value) for family in FAMILIES for name, value in family(gray).items()}
