"""Between text and a model's tokens."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from libnpu import _extras


class Tokenizer:
    def __init__(
        self,
        description: str,
        template: str | None,
        named_tokens: Mapping[str, Any],
        start: Sequence[int] = (),
    ) -> None:
        """`start` goes ahead of plain text, where the description does not see to that."""
        tokenizers = _extras.load("tokenizers", "llm", "a prompt")
        try:
            tokenizer = tokenizers.Tokenizer.from_str(description)
            # From version 1.0 of the package, a tokenizer is compiled before use.
            self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        except Exception as error:  # The package raises no narrower class.
            raise ValueError(f"its tokenizer is damaged: {error}") from None
        self._template, self._named_tokens, self._start = template, named_tokens, start

    def encode(self, text: str, is_raw: bool) -> list[int]:
        """As a user's message, if the model has a template for chat."""
        if is_raw or not self._template:
            return [*self._start, *self._tokenizer.encode(text).ids]
        return list(self._tokenizer.encode(self._chat(text), add_special_tokens=False).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens)))

    def _chat(self, text: str) -> str:
        jinja2 = _extras.load("jinja2", "llm", "a template for chat")
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        def refuse(message: str) -> NoReturn:
            raise jinja2.TemplateError(message)

        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.globals.update(raise_exception=refuse, strftime_now=time.strftime)
        given = {"messages": [{"role": "user", "content": text}], "add_generation_prompt": True}
        try:
            return str(
                environment.from_string(self._template).render(**self._named_tokens, **given)
            )
        except Exception as error:  # A template is a program, and may raise anything.
            raise ValueError(f"its template for chat fails ({error}); give --raw") from None
