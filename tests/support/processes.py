"""Runs Python in a process of its own, for what is fixed once a process has devices."""

import os
import subprocess
import sys


def run_python(source, **environment):
    command = [sys.executable, "-c", source]
    env = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)


def output_of(source, **environment):
    done = run_python(source, **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout
