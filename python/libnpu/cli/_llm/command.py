"""Chooses between answering a prompt and serving requests."""

from __future__ import annotations

import argparse

from libnpu._outputs import check_distinct, output_or_none
from libnpu.cli import _programs

_DEFAULTS = {
    **{"tokens": 32, "prompt_tokens": 128, "count": 100, "speculate": 4},
    **{"batch_sequences": 256, "host_us": 0.0, "seed": 0},
}
_FOR_SERVING = (
    *("requests", "rate", "count", "prompt_tokens", "max_ttft_ms", "max_tpot_ms", "acceptance"),
    *("batch_sequences", "host_us", "seed", "plot"),
)


def llm(args: argparse.Namespace) -> None:
    has_prompt = args.prompt is not None or args.prompt_ids is not None
    _check_options_agree(args, has_prompt)
    vars(args).update({name: v for name, v in _DEFAULTS.items() if getattr(args, name) is None})
    inputs = filter(None, [args.model, args.draft, args.requests])
    check_distinct([args.report, args.plot], _programs.files_read(args, *inputs))
    report, plot = map(output_or_none, (args.report, args.plot))
    if has_prompt:
        from libnpu.cli._llm.prompt import answer

        answer(args, report)
    else:
        from libnpu.cli._llm.serve import serve

        serve(args, report, plot)


def _check_options_agree(args: argparse.Namespace, has_prompt: bool) -> None:
    def refuse(names: tuple[str, ...], reason: str) -> None:
        for name in names:
            if getattr(args, name) is not None and getattr(args, name) is not False:
                raise ValueError(f"--{name.replace('_', '-')} {reason}")

    if has_prompt:
        refuse(_FOR_SERVING, "is for serving requests, and not for a prompt")
    elif not (args.requests or args.rate or args.max_ttft_ms or args.max_tpot_ms):
        raise ValueError("give --prompt TEXT to generate, or --requests FILE or --rate N to serve")
    else:
        refuse(("raw", "compare"), "is for a prompt")
        if args.acceptance is None:
            refuse(("draft",), "needs --acceptance, since simulated requests have no text")
    if args.requests:
        refuse(("count", "prompt_tokens", "tokens"), "is what the file of requests says")
    if not args.draft and args.acceptance is None:
        refuse(("speculate",), "needs --draft or --acceptance")
    if args.plot and not args.plot.lower().endswith(".svg") and not args.plot.startswith("/dev/"):
        raise ValueError(f"a plot is SVG; name it so, and not {args.plot}")
