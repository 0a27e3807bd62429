"""The sizes of the chunks in which prompts are read. Each size has a plan, so there are few."""

import cld

SHORTEST_PLAN = 16
SMALLEST_CHUNK = 32
LONGEST_PAUSE = 0.25  # Seconds, between two tokens of a stream.
GAIN_ALONE = 4  # With no stream to hold up, a chunk may be this much larger.


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


class Chunks:
    def __init__(self, device: cld.Device) -> None:
        self._largest = self._limit = 256 if device.kind == "cpu" else 2048
        self._tokens_per_pause = self._largest

    def most(self, *, others_wait: bool) -> int:
        shared = min(self._limit // GAIN_ALONE, power_of_two(self._tokens_per_pause + 1) // 2)
        return max(shared if others_wait else shared * GAIN_ALONE, SMALLEST_CHUNK)

    def padded(self, count: int) -> int:
        """Powers of two, and from an eighth of the largest chunk on, multiples of that."""
        grain = self._largest // 8
        return min(max(power_of_two(count), SHORTEST_PLAN), -(-count // grain) * grain)

    def measure(self, count: int, seconds: float) -> None:
        """A step has read `count` tokens of a prompt."""
        if seconds:
            self._tokens_per_pause = int(self.padded(count) / seconds * LONGEST_PAUSE)

    def halve_limit(self) -> None:
        """For when memory is short."""
        self._limit //= 2

    def forget_limit(self) -> None:
        self._limit = self._largest
