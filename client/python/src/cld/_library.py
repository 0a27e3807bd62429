"""The C libraries, and the conventions that all their calls share.

Every function, structure and constant of the public headers is declared at build time, so a new
one is bound by calling it. cffi releases the GIL for each call.
"""

import itertools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from ._declarations import ffi as ffi
from ._errors import InvalidError, error_for

Pointer: TypeAlias = Any
"""A C value, whose type cffi checks at each call."""

FilePath: TypeAlias = str | os.PathLike[str]

SIGNAL_CHECK_MS = 100
"""The longest sleep in C, since a signal just before it, or to another thread, cannot end it."""


@cache
def library(name: str) -> Any:
    """A library of the package, such as "cld-onnx", loaded at its first use."""
    return ffi.dlopen(str(Path(__file__).parent / "lib" / f"lib{name}.so.0"))


lib = library("cld")


def c_text(value: FilePath) -> Pointer:
    """A C string. A structure that points to it does not keep it alive."""
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"expected a str, not {value!r}")
    data = value.encode(errors="surrogateescape") if isinstance(value, str) else os.fsencode(value)
    if b"\0" in data:
        raise InvalidError(f"{value!r} has a NUL in it")
    return ffi.new("char[]", data)


def text(pointer: Pointer) -> str:
    return str(ffi.string(pointer), errors="replace") if pointer else ""


def keeping(pointer: Pointer, *others: object) -> Pointer:
    """Returns the pointer, wrapped so that it keeps `others` alive."""
    return ffi.gc(pointer, lambda _: others)


def sized(structure: str, **fields: object) -> Pointer:
    """One of the structures that begin with their size. A field of None keeps its default."""
    given = {
        name: c_text(value) if isinstance(value, str | os.PathLike) else value
        for name, value in fields.items()
        if value is not None
    }
    return keeping(ffi.new(f"{structure} *", {"size": ffi.sizeof(structure), **given}), given)


def choice(family: str, name: str, allowed: tuple[str, ...]) -> int:
    """The constant CLD_FAMILY_NAME."""
    if name not in allowed:
        raise InvalidError(f"{family} is one of {', '.join(allowed)}, not {name!r}")
    return int(getattr(lib, f"cld_{family}_{name}".upper()))


def listed(item_at: Callable[[Pointer, int], Pointer], owner: Pointer) -> Iterator[Pointer]:
    """The items of a list that gives NULL past its last."""
    return itertools.takewhile(bool, (item_at(owner, index) for index in itertools.count()))


def check(kind: str, handle: Pointer, source: Any = lib) -> None:
    """Raises the error of a `cld_KIND`, if it has one."""
    if status := getattr(source, f"cld_{kind}_status")(handle):
        raise error_for(status, text(getattr(source, f"cld_{kind}_error")(handle)))


def own(kind: str, pointer: Pointer, source: Any = lib) -> Pointer:
    """A new `cld_KIND`, checked. It is freed with its last reference, so never while in use."""
    handle = ffi.gc(pointer, getattr(source, f"cld_{kind}_free"))
    check(kind, handle, source)
    return handle


def interruptibly(call: Callable[[], Pointer]) -> Pointer:
    """Makes a call that waits for the daemon whatever signals come, yet lets Ctrl-C through.

    The call then goes on in the background, and its result is dropped.
    """
    outcome: Future[Pointer] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=work, name="cld-call", daemon=True)
    thread.start()
    while thread.is_alive():
        thread.join(SIGNAL_CHECK_MS / 1000)
    return outcome.result()
