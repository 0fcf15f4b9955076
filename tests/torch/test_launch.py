"""`torch_xla.launch`: a replica on each chip."""

import pytest
from torch_xla.experimental import plugins

COLLECTIVES = """
import libnpu, torch, torch_xla, torch_xla.core.xla_model as xm, torch_xla.runtime as xr

def replica(index):
    assert (xr.world_size(), xr.global_ordinal()) == (2, index)
    x = (torch.tensor([1.0, 2.0]).to("xla") + 10 * index) * 10 / 10
    with libnpu.profile() as p:
        assert xm.all_reduce("sum", x).tolist() == [12, 14]
    assert p.report.chips == 2 and p.report.exposed_communication_cycles > 0
    assert xm.all_gather(x).tolist() == [1, 2, 11, 12]
    assert xm.reduce_scatter("sum", x, 1.0, 0, 2).tolist() == [[12], [14]][index]
    assert xm.all_to_all(x, 0, 0, 2).tolist() == [[1, 11], [2, 12]][index]
    assert xm.collective_permute(x, [[0, 1], [1, 0]]).tolist() == [[11, 12], [1, 2]][index]
    if index:
        assert (x * x).sum().item() == 265

if __name__ == "__main__":
    torch_xla.launch(replica)
"""

DATA_PARALLEL = """
import functools, torch, torch.distributed as dist, torch_xla, torch_xla.distributed.xla_backend
import torch_xla.core.xla_model as xm
from torch.nn.parallel import DistributedDataParallel

def losses(rows, seed, wrap, device):
    torch.manual_seed(0)
    x, y = torch.randn(16, 6)[rows].to(device), torch.randn(16, 2)[rows].to(device)
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))
    model = wrap(model.to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    for _ in range(4):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        torch_xla.sync()
        yield loss.detach()

def replica(index):
    dist.init_process_group("xla", init_method="xla://")
    for as_views in False, True:
        wrap = functools.partial(DistributedDataParallel, gradient_as_bucket_view=as_views)
        # Each starts from other weights, and must take the first's.
        own = losses(slice(4 * index, 4 * index + 4), index, wrap, "xla")
        means = [xm.all_reduce("sum", loss, scale=0.25).cpu() for loss in own]
        torch.testing.assert_close(means, list(losses(slice(16), 0, lambda model: model, "cpu")))

if __name__ == "__main__":
    torch_xla.launch(replica)
"""

FAILING = """
import os, time, torch, torch_xla, torch_xla.core.xla_model as xm

def replica(index):
    x = torch.ones(2).to("xla")
    if index == 1:
        {fault}
    xm.all_reduce("sum", x).cpu()
    time.sleep(3600)

if __name__ == "__main__":
    torch_xla.launch(replica)
"""

ALONE = """
import torch, torch_xla, torch_xla.core.xla_model as xm
print(xm.all_gather(torch.ones(2).to("xla"), pin_layout=False).tolist())
"""


def test_replicas_communicate_and_count_the_cycles(run_script):
    done = run_script(COLLECTIVES, NPU_CHIPS="2")
    assert done.returncode == 0, done.stderr


def test_data_parallel_on_four_chips_has_the_losses_of_the_whole_batch(run_script):
    done = run_script(DATA_PARALLEL, NPU_CHIPS="4")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise KeyError('lost')", "KeyError: 'lost'\n\nIn replica 1"),
        ("os._exit(3)", "replica 1 ended with exit code 3"),
        ("return", "replica 1 has returned"),
        ("x = x.sin()", "different programs"),
    ],
)
def test_a_replica_that_fails_ends_the_others(run_script, fault, message):
    done = run_script(FAILING.format(fault=fault), NPU_CHIPS="2")
    assert done.returncode == 1
    assert message in done.stderr


def test_outside_a_launch_the_world_is_one_chip(run_script):
    done = run_script(ALONE, NPU_CHIPS="2", XLA_STABLEHLO_COMPILE="1")
    assert done.stdout == "[1.0, 1.0]\n", done.stderr


def test_processes_with_no_server_are_refused():
    with pytest.raises(NotImplementedError, match="npu device"):
        plugins.default().configure_multiprocess(0, 2)
