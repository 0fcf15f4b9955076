"""`npu llm --prompt`: text from the device, and how long it took."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable, Sequence

import jax
import numpy as np

from libnpu._llm.batch import Run, pages_for
from libnpu._llm.engine import Engine, Model
from libnpu._llm.generate import Token, generate, limits_for
from libnpu._llm.tokenizer import Tokenizer
from libnpu._llm.weights import assemble
from libnpu._outputs import Output
from libnpu._report import plain
from libnpu._text import printable
from libnpu.cli import _programs
from libnpu.cli._llm import models


def answer(args: argparse.Namespace, report: Output | None) -> None:
    target, sources = models.chosen_target(args), models.open_sources(args, needs_weights=True)
    source, config = sources["model"], sources["model"].config
    with _programs.blaming(args.model):
        tokenizer = source.tokenizer() if args.prompt_ids is None else None
        if args.prompt_ids is None and tokenizer is None:
            raise ValueError("it has no tokenizer; give --prompt-ids")
        prompt = tokenizer.encode(args.prompt, args.raw) if tokenizer else args.prompt_ids
        _check_prompt(prompt, args.tokens, sources)
    guesses = args.speculate if args.draft else 0
    limits = limits_for(len(prompt) + args.tokens, args.batch_tokens, guesses)
    loaded = models.load(args, sources, target.chips, has_values=True)
    with models.devices(target) as devices:
        engines = [Engine(model, limits, devices) for model in loaded]
        tokens = _show(
            generate(engines, limits, prompt, args.tokens, config.stop_tokens), tokenizer
        )
        comparison = _against_f32(source, prompt, tokens) if args.compare else None

    first, last = (token.cycles / (target.clock_mhz * 1e6) for token in (tokens[0], tokens[-1]))
    rate = (len(tokens) - 1) / (last - first) if last > first else None
    drafted = sum(token.was_drafted for token in tokens)
    print(f"Time to first token: {first * 1e3:.3f} ms, simulated")
    if rate:
        print(f"Tokens per second:   {rate:,.1f}, simulated")
    if args.draft:
        print(f"From the draft:      {drafted} of {len(tokens)} tokens")
    for note in filter(None, [*source.notes, comparison]):
        print(note)
    if report:
        numbers = [token.number for token in tokens]
        figures = {"ttft_ms": first * 1e3, "output_tokens_per_s": rate, "drafted": drafted}
        words = {
            "text": tokenizer and tokenizer.decode(numbers),
            "prompt": prompt,
            "tokens": numbers,
        }
        report.write(plain.dump(models.heading(args, "generation", target) | figures | words))


def _check_prompt(prompt: Sequence[int], count: int, sources: dict[str, models.Source]) -> None:
    config = sources["model"].config
    if not prompt or max(prompt) >= config.vocab_size:
        raise ValueError(f"a prompt needs a token, and its tokens end at {config.vocab_size - 1:,}")
    if len(prompt) + count - 1 > config.max_positions:
        raise ValueError(
            f"it takes {config.max_positions:,} tokens, and not {len(prompt):,} with {count:,} more"
        )
    if "draft" in sources and (size := sources["draft"].config.vocab_size) != config.vocab_size:
        raise ValueError(
            f"its vocabulary has {config.vocab_size:,} tokens, and the draft's {size:,}"
        )


def _show(tokens: Iterable[Token], tokenizer: Tokenizer | None) -> list[Token]:
    seen, shown = list[Token](), 0
    for token in tokens:
        seen.append(token)
        numbers = [each.number for each in seen]
        # A token may end part of the way through a character.
        whole = (
            tokenizer.decode(numbers).rstrip("\ufffd") if tokenizer else ",".join(map(str, numbers))
        )
        sys.stdout.write("".join(c if c in "\n\t" else printable(c) for c in whole[shown:]))
        sys.stdout.flush()
        shown = len(whole)
    print("\n")
    return seen


def _against_f32(source: models.Source, prompt: Sequence[int], tokens: Sequence[Token]) -> str:
    """The same model on the CPU, after the same tokens."""
    numbers = [token.number for token in tokens]
    read = [*prompt, *numbers[:-1]]
    limits = limits_for(len(read), len(read), len(tokens) - 1)
    model = Model(source.config, assemble(source.config, source.tensor, "f32"), "f32")
    run = Run(read, 0, range(pages_for(len(read))), len(tokens))
    exact = Engine(model, limits, jax.devices("cpu")).run([run]).logits
    errors = np.array([token.logits for token in tokens]) - exact
    return (
        f"Logits against f32:  RMS error {np.sqrt(np.mean(errors**2)):.3f} (their spread is "
        f"{exact.std(-1).mean():.2f}), largest {np.abs(errors).max():.2f}; f32 picks the same "
        f"token at {np.sum(exact.argmax(-1) == numbers)} of {len(tokens)} steps"
    )
