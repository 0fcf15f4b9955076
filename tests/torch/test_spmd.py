"""torch_xla's SPMD mode, which a process must choose before it makes a tensor."""

TRAIN = """
import copy
import numpy as np
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
import libnpu

torch_xla.runtime.use_spmd()
assert torch_xla.runtime.global_runtime_device_count() == 4
mesh = xs.Mesh(np.arange(4), (2, 2), ("data", "model"))
torch.manual_seed(0)
on_cpu = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.GELU(), torch.nn.Linear(64, 4))
on_npu = copy.deepcopy(on_cpu).to("xla")
xs.mark_sharding(on_npu[0].weight, mesh, ("model", None))
xs.mark_sharding(on_npu[2].weight, mesh, (None, "model"))
x, y = torch.randn(30, 16), torch.randint(4, (30,))

def train(model, x, y):
    optimizer = torch.optim.SGD(model.parameters(), 0.5, momentum=0.5)
    for _ in range(4):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        torch_xla.sync()
        yield loss.item()

batch = x.to("xla")
xs.mark_sharding(batch, mesh, ("data", None))
with libnpu.profile() as profile:
    losses = list(train(on_npu, batch, y.to("xla")))
np.testing.assert_allclose(losses, list(train(on_cpu, x, y)), rtol=1e-4)
torch.testing.assert_close(on_npu[0].weight.cpu(), on_cpu[0].weight, rtol=1e-4, atol=1e-5)
assert losses[-1] < losses[0]
assert profile.report.chips == 4 and profile.report.links
"""

ON_ONE_OF_FOUR = """
import torch, torch_xla
print([(torch.ones(3).to(f"xla:{i}") + i).sum().item() for i in (0, 3)])
"""


def test_a_sharded_model_trains_as_on_cpu(run_script):
    done = run_script(TRAIN, NPU_CHIPS="4")
    assert done.returncode == 0, done.stderr


def test_without_spmd_each_chip_is_a_device(run_script):
    done = run_script(ON_ONE_OF_FOUR, NPU_CHIPS="4")
    assert done.stdout == "[3.0, 12.0]\n", done.stderr
