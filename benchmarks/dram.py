"""Compare the bandwidth of the manual's two DRAM parts with DRAMsim3's.

    python benchmarks/dram.py DRAMSIM3/dramsim3main DRAMSIM3/configs [--part hbm2] [--seed 1]

Each pattern is a VISA program, and a trace of the bursts that the program touches. Besides the
usual ones, `--seed` draws as many as `--drawn` asks for.
"""

import argparse
import configparser
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import libnpu
from libnpu import _runtime
from npu_visa import assembler, binary, finalizer

MAX_ERROR = 0.1
MANUAL = Path(__file__).parents[1] / "docs" / "dram.md"
CONFIGS = {"hbm2": "HBM2_8Gb_x128.ini", "lpddr4": "LPDDR4_8Gb_x16_2400.ini"}
# One core that holds nothing up. A cycle is a nanosecond.
CORE = {"cores": 1, "sram.bytes": 2**25, "hbm.latency_cycles": 0}
TILE_BYTES, SLOTS, INDICES_AT = 2**16, 8, 2**24
TABLE_BYTES, MAX_SPAN = 2**28, 2**31
MIN_BURSTS, MIN_RANDOM_ROWS = 2**16, 2**11
# DRAMsim3 runs for this share of libnpu's time, so that its trace lasts to the end. It stops
# sooner if it has refreshed so many times.
SHARE, MAX_REFRESHES = 0.75, 8


class Pattern(NamedTuple):
    """Runs of so many bytes, `pitch` bytes apart, or at random places if that is 0."""

    mode: str  # "read", "write" or "copy", which writes what it has read to consecutive places.
    run: int
    pitch: int

    @property
    def kind(self) -> str:
        return {0: "random", self.run: "streaming"}.get(self.pitch, "strided")

    def __str__(self) -> str:
        places = f" every {self.pitch}" if self.kind == "strided" else ""
        return f"{self.kind} {self.mode} of {self.run}{places}"


def usual_patterns(burst: int) -> Iterator[Pattern]:
    for mode in ("read", "write"):
        yield Pattern(mode, 4096, 4096)
        yield from (Pattern(mode, burst, 2**power) for power in (8, 10, 11, 12, 13, 14, 16, 18))
        yield from (Pattern(mode, burst, 2**power + burst) for power in (12, 14, 18))
        yield from (Pattern(mode, *each) for each in ((256, 8192), (512, 2**14), (1024, 2**18)))
        yield from (Pattern(mode, run, 0) for run in (burst, 256, 512, 1024, 2048, 8192))
    yield from (Pattern("copy", *each) for each in ((4096, 4096), (256, 8192), (512, 0)))


def drawn_pattern(rng: random.Random, burst: int) -> Pattern:
    mode = rng.choice(["read", "read", "write", "write", "copy"])
    run = burst * rng.choice([1, 1, 2, 4, rng.randint(1, 16), rng.randint(1, 64)])
    gap = rng.choice([burst * round(2 ** rng.uniform(0, 12)), 2 ** rng.randint(13, 20) - run])
    return Pattern(mode, run, rng.choice([0, run + gap, run + gap]))


def memory_of(part: str) -> dict[str, Any]:
    """The keys that the manual gives."""
    (text,) = re.findall(rf"(?s)```toml\n# {part}.toml\n(.*?)```", MANUAL.read_text("utf-8"))
    return {"hbm": tomllib.loads(text)["hbm"]}


def target_of(part: str) -> libnpu.Target:
    return libnpu.load_target("server", CORE | memory_of(part))


def starts_of(pattern: Pattern, burst: int, bursts: int = MIN_BURSTS) -> np.ndarray:
    """Where each run begins, with a row for each tile."""
    runs = bursts * burst // pattern.run
    runs = min(runs, MAX_SPAN // pattern.pitch) if pattern.pitch else max(runs, MIN_RANDOM_ROWS)
    # Scatters would wait for each other, since their rows might meet. So one makes them all.
    is_scatter = pattern.mode == "write" and not pattern.pitch
    height = runs if is_scatter else min(TILE_BYTES // pattern.run, runs)
    shape = runs // height, height
    if pattern.pitch:
        return np.arange(np.prod(shape)).reshape(shape) * pattern.pitch
    places = np.random.default_rng(0).choice(TABLE_BYTES // pattern.run, shape, replace=False)
    return places * pattern.run


def size_of(pattern: Pattern, starts: np.ndarray) -> int:
    """That of the first buffer. It ends on a row, so the second follows it at once."""
    return -(-int(starts.max() + pattern.run) // 2**20) * 2**20


def listing_of(pattern: Pattern, starts: np.ndarray) -> str:
    (tiles, height), run = starts.shape, pattern.run
    tile, indices = f"u8[{height},{run}]", f"i32[{starts.size}]"
    lines = [f".scratch x u8[{size_of(pattern, starts)}]", f".scratch y u8[{starts.size * run}]"]
    lines += [f".input starts {indices}", ".kernel indices"]
    lines += [f"load {indices}@sram+{INDICES_AT}, {indices}@starts", "barrier"]
    lines += [".kernel pattern"]
    for number in range(tiles):
        own, index = f"{tile}@sram+{number % SLOTS * TILE_BYTES}", ""
        if pattern.pitch:
            region = f"u8[{height},{run}:{pattern.pitch},1]@x+{starts[number, 0]}"
        else:
            region = f"u8[{height},{run}:0,1]@x"
            index = f", i32[{height},{run}:1,0]@sram+{INDICES_AT + 4 * number * height}"
        if pattern.mode == "write":
            lines.append(f"{'scatter' if index else 'store'} {region}, {own}{index}")
        else:
            lines.append(f"{'gather' if index else 'load'} {own}, {region}{index}")
        if pattern.mode == "copy":
            lines.append(f"store {tile}@y+{number * height * run}, {own}")
    return "\n".join(lines) + "\n"


def our_bandwidth(pattern: Pattern, starts: np.ndarray, target: libnpu.Target) -> float:
    """In GB/s. Only a run with values knows so many indices."""
    program = finalizer.finalize(assembler.parse(listing_of(pattern, starts), "dram.visa", target))
    inputs = [None if pattern.pitch else starts.astype(np.int32).ravel()]
    report = _runtime.run(binary.encode(program), inputs, timing_only=bool(pattern.pitch)).report
    (kernel,) = (each for each in report.kernels if each.name == "pattern")
    return kernel.hbm_bytes / kernel.cycles


def trace_of(pattern: Pattern, starts: np.ndarray, burst: int) -> list[tuple[int, bool]]:
    """Each burst's address, and whether it is a write. A copy writes one tile behind its reads."""
    addresses = (starts.reshape(-1, 1) + np.arange(0, pattern.run, burst)).ravel().tolist()
    trace = [(address, pattern.mode == "write") for address in addresses]
    if pattern.mode != "copy":
        return trace
    lag, y = len(trace) // len(starts), size_of(pattern, starts)
    writes = [(y + number * burst, True) for number in range(len(trace))]
    return (
        trace[:lag] + [each for pair in zip(trace[lag:], writes) for each in pair] + writes[-lag:]
    )


def saturable(config: configparser.ConfigParser) -> None:
    """DRAMsim3's trace reader offers one request a clock, and 8 channels of HBM2 take 4.

    So this divides the clock, and makes the bus as many times narrower. Every time in nanoseconds,
    and the sizes of bursts, rows and queues, stay as they are.
    """
    factor = config.getint("system", "channels")
    timing = {"tRTP": "5", "tRTRS": "2"} | dict(config["timing"])  # With DRAMsim3's defaults.
    for key, value in timing.items():
        config["timing"][key] = str(float(value) / factor if key == "tCK" else int(value) * factor)
    for section, key in (("dram_structure", "device_width"), ("system", "bus_width")):
        config[section][key] = str(config.getint(section, key) // factor)
    for key in ("BL", "columns"):
        config["dram_structure"][key] = str(config.getint("dram_structure", key) * factor)


def their_bursts(program: Path, part: Path, trace: list[tuple[int, bool]], ns: float) -> int:
    """The commands that it issues in this time. It calls a write done as soon as it is queued."""
    config = configparser.ConfigParser()
    config.optionxform = str  # type: ignore[assignment, method-assign]
    config.read(part)
    saturable(config)
    clocks = round(ns / config.getfloat("timing", "tCK"))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with open(folder / "part.ini", "w") as file:
            config.write(file)
        lines = (f"{address:#x} {'WRITE' if writes else 'READ'} 0\n" for address, writes in trace)
        (folder / "trace").write_text("".join(lines))
        command = [str(program.absolute()), "part.ini", "-t", "trace", "-c", str(clocks)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"DRAMsim3 failed:\n{done.stdout}{done.stderr}")
        channels = json.loads((folder / "dramsim3.json").read_text()).values()
    return sum(each["num_read_cmds"] + each["num_write_cmds"] for each in channels)


def compare(program: Path, config: Path, target: libnpu.Target, pattern: Pattern) -> float:
    """Print one row, and return libnpu's error. If the trace runs out, that is -25%, and a miss."""
    burst = target.hbm.burst_bytes
    starts = starts_of(pattern, burst)
    ours, trace = our_bandwidth(pattern, starts, target), trace_of(pattern, starts, burst)
    ns = min(
        SHARE * len(trace) * burst / ours, MAX_REFRESHES * target.hbm.refresh_interval_ps / 1e3
    )
    theirs = their_bursts(program, config, trace, ns) * burst / ns
    error = ours / theirs - 1
    print(
        f"{pattern!s:38} DRAMsim3 {theirs:7.2f} GB/s, libnpu {ours:7.2f} ({error:+.1%})", flush=True
    )
    return error


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("program", type=Path, help="DRAMsim3's dramsim3main")
    parser.add_argument("configs", type=Path, help="its folder of configurations")
    parser.add_argument("--part", choices=CONFIGS)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--drawn", type=int, default=30)
    args = parser.parse_args()
    parts = [args.part] if args.part else list(CONFIGS)
    for path in (args.program, *(args.configs / CONFIGS[part] for part in parts)):
        if not path.is_file():
            parser.error(f"{path} is not a file")
    worst = 0.0
    for part in parts:
        target, config, rng = (
            target_of(part),
            args.configs / CONFIGS[part],
            random.Random(args.seed),
        )
        burst = target.hbm.burst_bytes
        drawn = [drawn_pattern(rng, burst) for _ in range(args.drawn)]
        for name, patterns in (("usual", list(usual_patterns(burst))), ("drawn", drawn)):
            if errors := [abs(compare(args.program, config, target, each)) for each in patterns]:
                mean, worst = statistics.mean(errors), max(worst, *errors)
                print(f"{part}, {len(errors)} {name}: mean {mean:.1%}, worst {max(errors):.1%}\n")
    return worst > MAX_ERROR


if __name__ == "__main__":
    sys.exit(main())
