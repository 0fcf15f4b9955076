"""Run a language model on the NPU in bf16, int8 or int4, and say how fast and how close it is.

This is a short way into `npu llm`, which does more. Besides libnpu it needs the extra `llm`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import libnpu

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def npu_llm(args, *options, stdout=None):
    """Runs the `npu` of this Python, which need not be on PATH."""
    command = [sys.executable, "-m", "libnpu.cli", "llm", args.model, "--precision", args.precision]
    if status := subprocess.call([*command, *options], stdout=stdout):
        sys.exit(status)


def estimate(args):
    """Serves one request, which needs no weights."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.json")
        npu_llm(
            args,
            *("--rate=1", "--count=1", f"--prompt-tokens={args.prompt_tokens}"),
            f"--tokens={max(args.tokens, 2)}",  # The rate is that of the tokens after the first.
            "--set=hbm.bytes=64TiB",  # So that a model that is too large is still timed.
            f"--report={path}",
            stdout=subprocess.DEVNULL,
        )
        report = json.loads(path.read_bytes())
    peak = report["hbm_peak_bytes"]
    size = libnpu.load_target(os.environ.get("NPU_TARGET") or "server").hbm.bytes
    verdict = "" if peak <= size else ", so it does not fit"
    print(f"Time to first token: {report['mean_ttft_ms']:.3f} ms, simulated")
    print(f"Tokens per second:   {1e3 / report['mean_tpot_ms']:,.1f}, simulated")
    print(f"HBM:                 {peak / 2**30:.2f} of {size / 2**30:g} GiB{verdict}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="What does a compiler do?")
    parser.add_argument("--model", default=MODEL, help="a hub name, a folder or a config.json")
    parser.add_argument("--precision", choices=("bf16", "int8", "int4"), default="bf16")
    parser.add_argument("--tokens", type=int, default=32, help="the most to generate")
    parser.add_argument("--estimate", action="store_true", help="time it from config.json alone")
    parser.add_argument("--prompt-tokens", type=int, default=128, help="for --estimate")
    args = parser.parse_args()
    if min(args.tokens, args.prompt_tokens) < 1:
        parser.error("give counts of at least 1")

    if args.estimate:
        estimate(args)
    else:
        npu_llm(args, f"--prompt={args.prompt}", f"--tokens={args.tokens}", "--compare")


if __name__ == "__main__":
    main()
