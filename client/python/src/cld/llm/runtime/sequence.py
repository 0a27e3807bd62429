"""One text that the engine continues."""

import hashlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from ..errors import RequestError
from ..text.grammar import Constraint
from .cache import Holding
from .sampler import NO_DRAW, Draw, Sampling, Token

Ending: TypeAlias = Literal["stop", "length"]
Event: TypeAlias = Token | Ending | RequestError


@dataclass(eq=False)
class Sequence:
    tokens: list[int]
    """The prompt, and then what has been generated."""
    limit: int
    """The most tokens, with the prompt's."""
    emit: Callable[[Event], None]
    """Called on the engine's thread with each token, and last with an ending or an error."""
    sampling: Sampling = field(default_factory=Sampling)
    seed: int = 0
    stops: Collection[int] = ()
    constraint: Constraint | None = None
    key: str = ""
    """The API key. Only sequences with equal keys share pages."""
    scores_prompt: bool = False
    """Emit the prompt's tokens too, from the second on, with their log probabilities."""

    def __post_init__(self) -> None:
        self.prompt_length = len(self.tokens)
        self.emitted = 1 if self.scores_prompt else len(self.tokens)
        """The position of the next token to emit."""
        self.reused = 0
        """Tokens of the prompt that were found in the cache."""
        self.is_over = False
        """It has ended, or its client has left."""
        self.due = 0
        """The prompt that is due first is read first."""
        self.start_over()

    def start_over(self) -> None:
        """Forgets all that is on the device."""
        self.holding = Holding(hashlib.sha256(self.key.encode(errors="surrogatepass")).digest())
        self.computed = 0
        """Tokens whose keys and values are in the cache, or on their way."""
        self.pending_row: int | None = None
        """Where on the device the next token will be, while the host has yet to learn it."""

    @property
    def length(self) -> int:
        return len(self.tokens) + (self.pending_row is not None)

    @property
    def is_scoring(self) -> bool:
        return self.scores_prompt and self.emitted < self.prompt_length

    def draw(self, position: int) -> Draw:
        """How to get the token at `position` from the logits of the token before it."""
        if self.is_over or not self.emitted <= position < self.limit:
            return NO_DRAW
        if position < len(self.tokens):
            return Draw(
                Sampling(0, alternatives=self.sampling.alternatives), given=self.tokens[position]
            )
        adjustments = self.sampling.adjustments(self.tokens, self.prompt_length)
        return Draw(self.sampling, self.seed, position, adjustments, self.constraint)

    def accept(self, token: Token) -> None:
        """Takes the result of a draw."""
        is_new = self.emitted == len(self.tokens)
        self.emitted += 1
        if is_new:
            self.tokens.append(token.id)
            self.pending_row = None
        if is_new and self.constraint:
            try:
                self.constraint.accept(token.id)
            except RequestError as error:
                return self.end(error)
        self.emit(token)
        if is_new and token.id in self.stops:
            self.end("stop")
        elif self.emitted == self.limit:
            self.end("length")

    def end(self, ending: Ending | RequestError) -> None:
        if not self.is_over:
            self.is_over = True
            self.emit(ending)
