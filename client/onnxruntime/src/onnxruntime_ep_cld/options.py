"""Copies of ONNX Runtime's SessionOptions.

A plugin's provider joins a session by way of the session's options, and can never leave them. A
program may share its options among sessions, so each session gets a copy. ONNX Runtime has no call
that copies options or lists their contents, so the calls that fill them are recorded, and made
again on the copy.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

Options = Any


class Call(NamedTuple):
    method: Callable[..., object]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    @property
    def chooses_providers(self) -> bool:
        return self.method.__name__.startswith(("add_provider", "set_provider"))

    @property
    def saves_context_model(self) -> bool:
        return self.arguments == ("ep.context_enable", "1")

    def repeat(self, options: Options) -> None:
        self.method(options, *self.arguments, **self.keywords)


_calls: WeakKeyDictionary[Options, list[Call]] = WeakKeyDictionary()


def _recording(method: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(method)
    def record(options: Options, *arguments: Any, **keywords: Any) -> object:
        result = method(options, *arguments, **keywords)
        _calls.setdefault(options, []).append(Call(method, arguments, keywords))
        return result

    return record


def record_calls(options_class: type) -> None:
    for name in dir(options_class):
        if name.startswith(("add_", "clear_", "register_", "set_")):
            setattr(options_class, name, _recording(getattr(options_class, name)))


def provider_calls(options: Options) -> list[Call]:
    return [call for call in _calls.get(options, ()) if call.chooses_providers]


def saves_model(options: Options) -> bool:
    calls = _calls.get(options, ())
    return bool(options.optimized_model_filepath) or any(call.saves_context_model for call in calls)


def share_record(options: Options, twin: Options) -> None:
    """Lets `twin`, which ONNX Runtime has made from a copy of `options`, be copied too."""
    _calls[twin] = [call for call in _calls.get(options, ()) if not call.chooses_providers]


def copy_for_cld(options: Options, options_class: type) -> Options:
    """A copy that names no provider, and saves no model."""
    copy = options_class()
    for name, member in vars(options_class).items():
        if isinstance(member, property) and member.fset:
            setattr(copy, name, getattr(options, name))
    copy.optimized_model_filepath = ""
    for call in _calls.get(options, ()):
        if not call.chooses_providers and not call.saves_context_model:
            call.repeat(copy)
    return copy
