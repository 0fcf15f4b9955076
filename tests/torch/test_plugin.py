"""What a process sees when the installation or the chip will not do."""

from npu_visa.target import load_target

ADD = """
print((torch.ones(3).to(torch_xla.device()) + 1).sum().item())
"""
OF_ANOTHER_RELEASE = "import torch, torch_xla; torch_xla.__version__ = '2.8.1'" + ADD


def test_another_release_is_refused(run_script):
    done = run_script(OF_ANOTHER_RELEASE)
    assert done.returncode == 1
    assert "torch_xla is 2.8.1. Run: pip install 'torch==2.9.*' 'torch_xla==2.9.*'" in done.stderr


def test_other_devices_are_left_alone(run_script):
    check = "import sys; assert not {'jaxlib', 'libnpu._native'} & sys.modules.keys()"
    done = run_script(OF_ANOTHER_RELEASE + check, PJRT_DEVICE="CPU")
    assert (done.returncode, done.stdout) == (0, "6.0\n"), done.stderr


def test_randperm_may_be_the_first_op(run_script):
    done = run_script(
        "import torch, torch_xla; print(torch.randperm(4, device='xla').sum().item())"
    )
    assert (done.stdout, "Overriding" in done.stderr) == ("6\n", False), done.stderr


def test_running_out_of_hbm_is_an_error(run_script, tmp_path):
    target = tmp_path / "small.toml"
    target.write_text(load_target("edge", {"hbm.bytes": 2**20}).to_toml())
    source = "import torch, torch_xla; torch.ones(2**10).to('xla').repeat(2**10).cpu()"
    done = run_script(source, NPU_TARGET=str(target))
    assert done.returncode == 1
    assert "HBM" in done.stderr
