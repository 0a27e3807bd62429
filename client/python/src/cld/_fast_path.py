"""The fast path for submitting a job whose inputs are dense arrays.

The CPU's caches are cold after each wait, so every call and every conversion by cffi shows in the
time of a small job. Here the bindings are made once, and a run changes only what differs from the
last run.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ._arrays import BUFFER_TYPES, Array, c_shape
from ._library import Pointer, c_text, ffi, lib

NO_BINDINGS = lib.cld_bind(0, ffi.NULL)


class _Slot:
    """The binding of one input, and what it describes."""

    __slots__ = ("c_name", "c_shape", "data", "dtype", "name", "shape")

    def __init__(self, name: str, binding: Pointer) -> None:
        self.name, self.data = name, binding.data
        self.dtype: object = None
        self.shape: object = None
        binding.name = self.c_name = c_text(name)
        self.data.place = lib.CLD_PLACE_HOST

    def describe(self, array: Array) -> bool:
        self.dtype = None  # Marks the slot as stale until it is whole, in case of Ctrl-C.
        if array.dtype not in BUFFER_TYPES:
            return False
        self.data.type = BUFFER_TYPES[array.dtype]
        self.data.shape = self.c_shape = c_shape(array.shape)
        self.shape, self.dtype = array.shape, array.dtype
        return True


class FastPath:
    """Reusable bindings for one program, which one thread uses at a time."""

    def __init__(self, program: Pointer, inputs: list[str]) -> None:
        self._program = program
        self._items = ffi.new("cld_binding[]", len(inputs))
        self._bindings = lib.cld_bind(len(inputs), self._items)
        self._slots = [_Slot(*pair) for pair in zip(inputs, self._items, strict=True)]

    def submit(self, feed: Mapping[str, Any], options: Pointer) -> Pointer:
        """Gives a job, or None unless `feed` is a dense array for each of the inputs."""
        if len(feed) != len(self._slots):
            return None
        kept = []
        for slot in self._slots:
            array = feed.get(slot.name)
            if type(array) is not np.ndarray or not array.flags.c_contiguous:
                return None
            known = array.dtype is slot.dtype and array.shape == slot.shape
            if not known and not slot.describe(array):
                return None
            slot.data.elements = elements = ffi.from_buffer(array)
            kept.append(elements)
        if options is None:
            job = lib.cld_submit(self._program, self._bindings)
        else:
            job = lib.cld_submit_with(self._program, self._bindings, NO_BINDINGS, options)
        return ffi.gc(job, lib.cld_job_free)
