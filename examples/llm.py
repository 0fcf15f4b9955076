"""Run a language model on the NPU in bf16, int8 or int4, and say how fast and how close it is.

This is a short way into `npu llm`, which does more. Besides libnpu it needs the extra `llm`.
"""

import argparse
import contextlib
import io
import json
import sys
import tempfile
from pathlib import Path

from libnpu import cli

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def estimate(command, prompt_tokens):
    """Serve one request, which needs no weights."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        path = Path(folder, "report.json")
        one = ["--rate=1", "--count=1", f"--prompt-tokens={prompt_tokens}", f"--report={path}"]
        if status := cli.main([*command, *one]):
            sys.exit(status)
        report = json.loads(path.read_bytes())
    print(f"Time to first token: {report['mean_ttft_ms']:.3f} ms, simulated")
    if report["mean_tpot_ms"]:
        print(f"Tokens per second:   {1e3 / report['mean_tpot_ms']:,.1f}, simulated")
    size = report["target"]["keys"]["hbm.bytes"]
    print(f"HBM:                 {report['hbm_peak_bytes'] / 2**30:.2f} of {size / 2**30:g} GiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="What does a compiler do?")
    parser.add_argument("--model", default=MODEL, help="a hub name, a folder or a config.json")
    parser.add_argument("--precision", choices=("bf16", "int8", "int4"), default="bf16")
    parser.add_argument("--tokens", type=int, default=32, help="the most to generate")
    parser.add_argument("--estimate", action="store_true", help="time it from config.json alone")
    parser.add_argument("--prompt-tokens", type=int, default=128, help="for --estimate")
    args = parser.parse_args()
    command = ["llm", args.model, f"--precision={args.precision}", f"--tokens={args.tokens}"]
    if args.estimate:
        estimate(command, args.prompt_tokens)
    elif status := cli.main([*command, f"--prompt={args.prompt}", "--compare"]):
        sys.exit(status)


if __name__ == "__main__":
    main()
