"""How far one run of a program is from another."""

import math
from typing import Any

import numpy as np

from support.inference import range_error

Result = dict[str, Any]

WINDOW = 1024
MOST_STRETCH = 0.05


def spectrogram(waveform: Any) -> Any:
    frames = np.lib.stride_tricks.sliding_window_view(waveform, WINDOW)[:: WINDOW // 4]
    return np.abs(np.fft.rfft(frames * np.hanning(WINDOW)))


def speech_error(actual: Any, expected: Any) -> float:
    """The relative distance of two spectrograms, under dynamic time warping.

    Rounding shifts a vocoder's phase, and can make a phoneme one frame longer. The sound stays.
    """
    if abs(len(actual) - len(expected)) > MOST_STRETCH * len(expected):
        return math.inf
    wanted = spectrogram(expected)
    costs = [0.0] + [math.inf] * len(wanted)  # Of the best path to each frame of `wanted`.
    for frame in spectrogram(actual):
        before, costs = costs, [math.inf]
        for place, cost in enumerate(np.square(wanted - frame).sum(1).tolist()):
            costs.append(cost + min(before[place], before[place + 1], costs[-1]))
    return math.sqrt(costs[-1]) / float(np.linalg.norm(wanted))


def value_error(name: str, actual: Any, expected: Any) -> float:
    if expected.dtype.kind != "f":
        return 0 if np.array_equal(actual, expected) else math.inf
    if not np.isfinite(actual).all():
        return math.inf
    if name == "waveform":
        return speech_error(actual, expected)
    return range_error(actual, expected) if actual.shape == expected.shape else math.inf


def worst_error(actual: list[Result], expected: list[Result]) -> float:
    """Text and integers must be equal. Other errors are relative to the expected values."""
    return max(
        value_error(name, np.array(ours[name]), np.array(theirs[name]))
        for ours, theirs in zip(actual, expected, strict=True)
        for name in theirs
    )
