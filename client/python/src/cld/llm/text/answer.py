"""Turns generated tokens into text that is safe to send: whole characters, and no stop string."""

import codecs
from collections.abc import Collection, Sequence

from .tokenizer import Tokenizer
from .tools import Json, ToolSyntax, parse_calls


def _overlap(text: str, strings: Sequence[str]) -> int:
    """The length of the longest end of the text with which one of the strings starts."""
    longest = min(max(map(len, strings), default=1) - 1, len(text))
    lengths = range(longest, 0, -1)
    return next((n for n in lengths if any(s.startswith(text[-n:]) for s in strings)), 0)


class Answer:
    def __init__(
        self,
        tokenizer: Tokenizer,
        stops: Sequence[str] = (),
        *,
        starts_text: bool = False,
        syntax: ToolSyntax | None = None,
        functions: Collection[str] = (),
        is_call: bool = False,
    ) -> None:
        """With a `syntax`, calls of `functions` are held back. `is_call` says that one comes."""
        self._tokenizer, self._stops = tokenizer, stops
        self._syntax, self._functions = syntax, functions
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._drops_space = starts_text and tokenizer.adds_space
        self._is_call = is_call
        self._held = ""  # It follows all the text that has been taken.
        self.has_stopped = False
        """A stop string has come."""

    def add(self, token: int) -> None:
        data = self._tokenizer.bytes_of(token)
        is_marker = self._syntax and data == self._syntax.marker.encode()
        if self._tokenizer.is_special(token) and not is_marker:
            return
        if self._drops_space:
            data, self._drops_space = data.removeprefix(b" "), False
        self._held += self._decoder.decode(data)
        if places := [place for stop in self._stops if (place := self._held.find(stop)) >= 0]:
            self._held, self.has_stopped = self._held[: min(places)], True

    def take(self) -> str:
        """The text so far, less what may yet turn out to be a stop string or a call."""
        if self._is_call:
            return ""
        end = len(self._held) - (0 if self.has_stopped else _overlap(self._held, self._stops))
        if self._syntax:
            start = self._syntax.start_of_calls(self._held)
            if start is None and not self._syntax.marker:
                self._syntax = None
            elif start is None:
                start = len(self._held) - _overlap(self._held, [self._syntax.marker])
            end = end if start is None else min(end, start)
        text, self._held = self._held[:end], self._held[end:]
        return text

    def finish(self) -> tuple[str, list[Json]]:
        """The rest of the text, and the calls. What is no valid call stays text."""
        if not self.has_stopped:
            self._held += self._decoder.decode(b"", final=True)
        text = self.take()
        if not self._syntax:
            return text + self._held, []
        calls, rest = parse_calls(self._held, self._syntax.marker, self._functions)
        return text + rest, calls
