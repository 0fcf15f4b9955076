"""Greedy decoding of one prompt, with or without a draft model."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from libnpu._llm.batch import Limits, Run, pages_for
from libnpu._llm.engine import Engine


class Token(NamedTuple):
    number: int
    logits: Any
    # Since the start, once it is known.
    cycles: int
    was_drafted: bool


def limits_for(length: int, chunk: int, guesses: int) -> Limits:
    run = guesses + 1
    return Limits(pages_for(length), max(chunk, run), run, length, run)


class _Reader:
    """An engine, and how much of the sequence its cache holds."""

    def __init__(self, engine: Engine, limits: Limits) -> None:
        self._engine, self._limits = engine, limits
        self.known = self.cycles = 0

    def predict(self, tokens: Sequence[int], count: int) -> list[tuple[int, Any]]:
        """What follows each of the last `count` tokens, with its logits."""
        found: list[tuple[int, Any]] = []
        while self.known < len(tokens):
            chunk = tokens[self.known : self.known + self._limits.tokens]
            wanted = max(self.known + len(chunk) - (len(tokens) - count), 0)
            run = Run(chunk, self.known, range(self._limits.pages), min(wanted, len(chunk)))
            result = self._engine.run([run])
            self.known, self.cycles = self.known + len(chunk), self.cycles + result.cycles
            found += zip(result.tokens, result.logits)
        return found


def generate(
    engines: Sequence[Engine],
    limits: Limits,
    prompt: Sequence[int],
    count: int,
    stop_tokens: Collection[int],
) -> Iterator[Token]:
    """A second engine drafts tokens, and the first keeps those that it would have chosen."""
    readers = main, *drafts = [_Reader(engine, limits) for engine in engines]
    tokens, end = list(prompt), len(prompt) + count
    while len(tokens) < end:
        guesses: list[int] = []
        # The first token does not wait for a draft.
        if drafts and len(tokens) > len(prompt):
            for _ in range(min(limits.short_run - 1, end - len(tokens) - 1)):
                guesses.append(drafts[0].predict(tokens + guesses, 1)[0][0])
        chosen = main.predict(tokens + guesses, len(guesses) + 1)
        cycles = sum(reader.cycles for reader in readers)
        for (token, logits), guess in zip(chosen, [*guesses, None]):
            tokens.append(token)
            yield Token(token, logits, cycles, token == guess)
            if token in stop_tokens:
                return
            if token != guess:
                break
        for reader in readers:
            reader.known = min(reader.known, len(tokens) - 1)
