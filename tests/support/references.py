"""Layers in NumPy and f64, against which kernels are held."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .inference import Array


def convolved(
    x: Array, w: Array, pads: Sequence[int] = (1, 1, 1, 1), stride: int = 1, dilation: int = 1
) -> Array:
    """ONNX's Conv of images, in as many groups as the channels of x and w imply."""
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), pads[::2], pads[1::2]])
    extent = [dilation * (size - 1) + 1 for size in w.shape[2:]]
    windows = sliding_window_view(padded, extent, (2, 3))
    windows = windows[..., ::stride, ::stride, ::dilation, ::dilation]
    groups = x.shape[1] // w.shape[1]
    parts = zip(np.split(windows, groups, 1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("ncyxij,fcij->nfyx", *part) for part in parts], 1)
