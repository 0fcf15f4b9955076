"""Run a suite of cycle goals, of which a few are out of reach, and let none of them slip.

python tests/support/hold_goals.py cliffs SUITES/acceptance
"""

import re
import subprocess
import sys
from pathlib import Path

# The most cycles for each program that misses its goal. docs/performance.md says why it does.
SHORT_OF_GOAL = {
    "attention_causal_gradients": 10_100_000,
    "gpt2_gradients": 4_100_000,
    "resnet50_batch_1": 213_000,
    "bert_batch_1": 139_000,
}
ROW = re.compile(r"(\w+) +([\d,]+) cycles (.*)")


def meets_goal(cycles, verdict):
    if goal := re.search(r"goal of ([\d,]+)", verdict):
        return cycles <= int(goal[1].replace(",", ""))
    share, goal = map(float, re.findall(r"([\d.]+)%", verdict))
    return goal <= share <= 100


def main(suite, folder):
    options = ["--goals"] if suite == "roofline" else []
    command = [sys.executable, Path(folder, f"{suite}.py"), *options]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout
    print(output, end="")
    if "geometric mean" not in output:
        return f"{suite} did not finish"
    slipped = []
    for name, count, verdict in ROW.findall(output):
        cycles = int(count.replace(",", ""))
        if not meets_goal(cycles, verdict) and cycles > SHORT_OF_GOAL.get(name, 0):
            slipped.append(name)
    return f"slipped: {', '.join(slipped)}" if slipped else None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
