"""The inputs that tell the network which tokens a step has. See `load_network`."""

from typing import Any

import numpy as np
import numpy.typing as npt

from .chunks import power_of_two
from .network import PAGE
from .sequence import Sequence

Inputs = dict[str, npt.NDArray[Any]]


def _page_table(sequences: list[Sequence], rows: int) -> npt.NDArray[np.int32]:
    held = [sequence.holding.pages for sequence in sequences]
    most = max(map(len, held))
    table = np.zeros((rows, next(n for n in (128, 512, 2048, 8192) if n >= most)), np.int32)
    for row, pages in enumerate(held):
        table[row, : len(pages)] = pages
    return table


def next_tokens(sequences: list[Sequence]) -> Inputs:
    """One token of each sequence. For so few numbers, lists are quicker than NumPy."""
    batch = power_of_two(len(sequences))
    tokens, positions, slots = [0] * batch, [-1] * batch, [0] * batch
    for row, sequence in enumerate(sequences):
        position, pending = sequence.computed, sequence.pending_row
        tokens[row] = sequence.tokens[position] if pending is None else -1 - pending
        positions[row] = position
        slots[row] = sequence.holding.pages[position // PAGE] * PAGE + position % PAGE
    return {
        "tokens": np.array(tokens, np.int32),
        "positions": np.array(positions, np.int32),
        "slots": np.array(slots, np.int64)[:, None],
        "page_table": _page_table(sequences, batch),
        "rows": np.arange(batch, dtype=np.int32),
    }


def prompt_chunk(sequence: Sequence, count: int, length: int) -> Inputs:
    """The next `count` tokens of a prompt, padded to `length`."""
    start, table = sequence.computed, _page_table([sequence], 1)
    tokens, positions = np.zeros(length, np.int32), np.full(length, -1, np.int32)
    slots, real = np.zeros((length, 1), np.int64), np.arange(start, start + count)
    tokens[:count], positions[:count] = sequence.tokens[start : start + count], real
    slots[:count, 0] = table[0, real // PAGE] * PAGE + real % PAGE
    rows = np.arange(length) if sequence.is_scoring else np.array([count - 1])
    return {
        "tokens": tokens,
        "positions": positions,
        "slots": slots,
        "page_table": table,
        "rows": rows.astype(np.int32),
    }
