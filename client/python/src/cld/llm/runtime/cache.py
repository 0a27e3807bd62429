"""The keys and values of earlier tokens: pages of resident tensors, one tensor for each layer.

A full page is known by a digest of its tokens, of all tokens before them, and of the API key. A
page that no sequence holds keeps its contents until its room is needed, so the next turn of a
conversation finds the earlier turns.
"""

import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import cld

from ..loading.architectures import Config
from .chunks import power_of_two
from .network import PAGE

FIRST_SIZE = 1024 // PAGE
REUSE_SIZE = 16384 // PAGE
"""Up to this size, and to four times the pages in use, growing is preferred to forgetting."""


@dataclass
class Holding:
    """The pages of one sequence."""

    digest: bytes
    """Of the last page that is `known`, or else of the API key."""
    pages: "array[int]" = field(default_factory=lambda: array("i"))
    known: int = 0
    """How many of the pages are full, and have their digests."""

    def next_digest(self, tokens: Sequence[int]) -> bytes:
        start = self.known * PAGE
        return hashlib.sha256(self.digest + array("i", tokens[start : start + PAGE])).digest()


def _load_grower(client: cld.Client, dtype: str) -> cld.Program:
    graph = client.graph()
    old = graph.input("old", dtype, [None] * 4)
    more = graph.op("Shape", graph.input("more", shape=[None, 0]))  # Only its shape matters.
    graph.output("new", graph.op("Pad", old, graph.op("Gather", more, [1, 0]), None, [0]))
    return graph.load()


class Cache:
    def __init__(
        self, client: cld.Client, config: Config, dtype: str, options: dict[str, Any]
    ) -> None:
        """`options` are those of its jobs."""
        self._client, self._config, self._dtype, self._options = client, config, dtype, options
        self._grower = _load_grower(client, dtype)
        self.most_pages: int | None = None
        """Set once the device or the quota has refused more."""
        self.clear()

    def clear(self) -> None:
        """Gives all memory back. Every holding is void."""
        self.tensors: dict[str, cld.Tensor] = {}
        self.size = 0
        """In pages. After a failure to grow, the size that was tried."""
        self._free: list[int] = []
        self._holders: dict[int, int] = {}
        self._by_digest: dict[bytes, int] = {}
        self._digests: dict[int, bytes] = {}
        self._unheld: OrderedDict[int, None] = OrderedDict()  # The longest unused comes first.

    def _grow(self, size: int) -> None:
        """Layer by layer, so that only one layer needs room twice."""
        old_size, self.size = self.size, size
        config, more = self._config, np.empty((size - old_size, 0), np.float32)
        for name in (f"cache{n}" for n in range(len(config.layers))):
            new = self._client.zeros(
                [size, PAGE, 2 * config.kv_heads, config.head_size], self._dtype
            )
            if old_size:
                self._grower.run(
                    {"old": self.tensors[name], "more": more}, {"new": new}, **self._options
                )
            self.tensors[name] = new
        self._free += range(size - 1, max(old_size, 1) - 1, -1)  # Padding writes to page 0.

    def _hold(self, page: int) -> int:
        self._holders[page] = self._holders.get(page, 0) + 1
        self._unheld.pop(page, None)
        return page

    def reuse(self, holding: Holding, tokens: Sequence[int]) -> int:
        """Adds the pages that already hold the next tokens, but not the last. Returns how many."""
        before = holding.known
        while holding.known == len(holding.pages) and (holding.known + 1) * PAGE < len(tokens):
            if (digest := holding.next_digest(tokens)) not in self._by_digest:
                break
            holding.pages.append(self._hold(self._by_digest[digest]))
            holding.digest, holding.known = digest, holding.known + 1
        return holding.known - before

    def reserve(self, holding: Holding, length: int) -> bool:
        """Adds pages until `length` tokens fit. False if there are too few."""
        missing = -(-length // PAGE) - len(holding.pages)
        if missing <= 0:
            return True
        if missing > len(self._free):
            needed = len(self._holders) + missing + 1
            if needed > self.size or self.size < max(REUSE_SIZE, 4 * needed):
                size = max(FIRST_SIZE, 2 * self.size, power_of_two(needed))
                if (size := size if self.most_pages is None else self.most_pages) > self.size:
                    self._grow(size)
        if missing > len(self._free) + len(self._unheld):
            return False
        for _ in range(missing):
            page = self._free.pop() if self._free else next(iter(self._unheld))
            if page in self._digests:
                del self._by_digest[self._digests.pop(page)]
            holding.pages.append(self._hold(page))
        return True

    def share(self, holding: Holding, tokens: Sequence[int], computed: int) -> None:
        """Lets other sequences find the full pages among the first `computed` tokens."""
        while (holding.known + 1) * PAGE <= min(computed, len(tokens)):
            page, holding.digest = holding.pages[holding.known], holding.next_digest(tokens)
            if self._by_digest.setdefault(holding.digest, page) == page:
                self._digests[page] = holding.digest
            holding.known += 1

    def release(self, holding: Holding) -> None:
        for page in reversed(holding.pages):  # A page is of no use without those before it.
            self._holders[page] -= 1
            if self._holders[page]:
                continue
            del self._holders[page]
            if page in self._digests:
                self._unheld[page] = None
            else:
                self._free.append(page)
