"""How far one run of a program is from another."""

import math
from typing import Any

import numpy as np

from support.inference import range_error

Result = dict[str, Any]

WINDOW = 1024


def spectrogram(waveform: Any) -> Any:
    frames = np.lib.stride_tricks.sliding_window_view(waveform, WINDOW)[:: WINDOW // 4]
    return np.abs(np.fft.rfft(frames * np.hanning(WINDOW)))


def value_error(name: str, actual: Any, expected: Any) -> float:
    if actual.shape != expected.shape:
        return math.inf
    if expected.dtype.kind != "f":
        return 0 if np.array_equal(actual, expected) else math.inf
    if not np.isfinite(actual).all():
        return math.inf
    if name != "waveform":
        return range_error(actual, expected)
    # A vocoder sums its phase over the sentence, so rounding shifts the wave and keeps the sound.
    wanted = spectrogram(expected)
    return float(np.linalg.norm(spectrogram(actual) - wanted) / np.linalg.norm(wanted))


def worst_error(actual: list[Result], expected: list[Result]) -> float:
    """Text and integers must be equal. Other errors are relative to the expected values."""
    return max(
        value_error(name, np.array(ours[name]), np.array(theirs[name]))
        for ours, theirs in zip(actual, expected, strict=True)
        for name in theirs
    )
