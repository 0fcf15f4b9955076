"""Ctrl-C ends an endless loop on torch_xla's threads, and the device works afterwards."""

import time
from pathlib import Path

import ctrl_c
import pytest
import torch
import torch_xla
from torch_xla.core import xla_builder, xla_op_registry

import libnpu


def build_loop(x):
    loop = xla_builder.Op.mkwhile(
        (x,), lambda x: x > x.zeros_like(), lambda x: xla_builder.Op.tuple((x + x,))
    )
    return loop.get_tuple_element(0)


double_while_positive = xla_op_registry.register("double_while_positive", build_loop)


def number(value):
    """It is data on the device, so every launch of the loop is of one program."""
    return torch.tensor(value).to("xla")


def read():
    ctrl_c.raise_it_after(RuntimeError, double_while_positive(number(3.0)).item)


def wait():
    y = double_while_positive(number(3.0))
    torch_xla.sync(wait=True)
    return y


def do_something_else():
    y = double_while_positive(number(3.0))
    torch_xla.sync()
    time.sleep(60)
    return y


def take_steps():
    y = number(3.0)
    while True:
        y = double_while_positive(y)
        torch_xla.sync()


def leave_a_profile():
    with libnpu.profile():
        y = double_while_positive(number(3.0))
        torch_xla.sync()
    return y


@pytest.mark.parametrize("run", [read, wait, do_something_else, take_steps, leave_a_profile])
def test_ctrl_c_while_the_main_thread_goes_on_to(run):
    with ctrl_c.during_the_next_launch(), pytest.raises(KeyboardInterrupt):
        run()
    torch_xla.sync(wait=True)
    assert double_while_positive(number(-3.0)).item() == -3


def test_the_process_exits(run_script):
    source = f"""
import runpy, sys
sys.path.append({str(Path(ctrl_c.__file__).parent)!r})
import ctrl_c
take_steps = runpy.run_path({__file__!r})["take_steps"]
with ctrl_c.during_the_next_launch():
    take_steps()
"""
    done = run_script(source)
    assert done.returncode == -2, done.stderr
    assert done.stderr.rstrip().endswith("KeyboardInterrupt")
