"""The ops that libnpu writes for torch_xla agree with CPU, and stay on the device."""

import pytest
import torch
import torch.nn.functional as F
import torch_xla
import transformers
from torch_xla.debug import metrics

import libnpu

attention = F.scaled_dot_product_attention


def with_gradients(fn, *args):
    args = [x.detach().requires_grad_(x.is_floating_point()) for x in args]
    result = fn(*args)
    weights = torch.linspace(-1, 2, result.numel()).reshape(result.shape).to(result)
    wanted = [x for x in args if x.requires_grad]
    return [x.cpu() for x in (result, *torch.autograd.grad(result, wanted, weights))]


def agrees(device, fn, *args, **tolerance):
    found = with_gradients(fn, *(x.to(device) for x in args))
    torch.testing.assert_close(found, with_gradients(fn, *args), **tolerance)
    assert not metrics.executed_fallback_ops()


def hiding_a_row():
    mask = torch.rand(5, 7) > 0.4
    mask[2] = False
    return mask


@pytest.mark.parametrize(
    "shapes, mask, options",
    [
        ([(2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 4)], None, {}),
        ([(2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 8)], None, {"is_causal": True, "scale": 0.3}),
        ([(2, 6, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8)], None, {"enable_gqa": True}),
        ([(2, 6, 5, 8), (2, 2, 7, 8), (2, 3, 7, 8)], hiding_a_row, {"enable_gqa": True}),
        ([(5, 8), (7, 8), (7, 8)], hiding_a_row, {}),
        ([(2, 3, 5, 8), (1, 3, 7, 8), (3, 7, 8)], lambda: torch.randn(3, 1, 7), {}),
    ],
)
def test_attention(device, shapes, mask, options):
    args = [*map(torch.randn, shapes), *([mask()] if mask else [])]
    agrees(device, lambda *a: attention(*a, **options), *args, atol=1e-5, rtol=1e-4)


def test_attention_in_bf16_is_as_close_as_the_fused_kernel_of_the_cpu(device):
    args = [torch.randn(1, 2, 256, 64).bfloat16() for _ in range(3)]
    exact = with_gradients(attention, *(x.double() for x in args))
    ours = with_gradients(attention, *(x.to(device) for x in args))
    for want, found, fused in zip(exact, ours, with_gradients(attention, *args), strict=True):
        assert found.dtype is torch.bfloat16
        assert (found - want).norm() < 1.2 * (fused - want).norm()


def test_attention_has_second_derivatives_and_works_under_torch_func(device):
    def penalty(q, k):
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            return torch.autograd.grad(attention(q, k, k).square().sum(), q, create_graph=True)[0]

    q, k = torch.randn(2, 4, 8), torch.randn(2, 6, 8)
    agrees(device, penalty, q, k, atol=1e-4, rtol=1e-4)
    gradient = torch.func.grad(lambda q, k: attention(q, k, k).square().sum())
    torch.testing.assert_close(gradient(q.to(device), k.to(device)).cpu(), gradient(q, k))


def test_attentions_dropout_is_the_same_in_both_passes(device):
    q = torch.zeros(64, 8).to(device)
    v = torch.eye(64).to(device).requires_grad_()
    kept = attention(q, q, v, dropout_p=0.25)
    kept.backward(v.detach())
    torch.testing.assert_close(v.grad.cpu(), kept.detach().cpu().T)
    assert 0.7 < (kept > 0).float().mean().item() < 0.8
    assert kept.max().item() == pytest.approx(1 / 48)


def test_bad_arguments_to_attention_get_torchs_errors(device):
    q = torch.ones(2, 4, 8).to(device)
    with pytest.raises(RuntimeError, match="same dtype"):
        attention(q, q.bfloat16(), q)
    with pytest.raises(RuntimeError, match="is_causal"):
        attention(q, q, q, torch.ones(4, 4).to(device), is_causal=True)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_attention_is_one_op_at_the_rate_of_its_type(device, mode):
    q = torch.ones(1, 4, 512, 128, dtype=torch.bfloat16).to(device)
    with mode(), libnpu.profile() as p:
        attention(q, q, q).cpu()
    assert {row.op for row in p.report.lines if row.vector_elements} == {
        "aten::scaled_dot_product_attention"
    }
    assert p.report.activity.macs32 == 0 and p.report.hbm_written_bytes == q.nbytes


def test_causal_attention_skips_half_of_its_work():
    q = torch.empty(1, 8, 4096, 128, dtype=torch.bfloat16, device="meta")
    causal, full = (libnpu.estimate(attention, q, q, q, is_causal=c).cycles for c in (True, False))
    assert causal < 0.6 * full


def test_attention_under_autocast_and_torch_compile(device):
    q = torch.randn(2, 16, 8)
    with torch.autocast("xla", torch.bfloat16):
        assert attention(*[q.to(device)] * 3).dtype is torch.bfloat16
    compiled = torch.compile(lambda x: attention(x, x, x, is_causal=True), backend="openxla")
    torch.testing.assert_close(
        with_gradients(compiled, q.to(device)),
        with_gradients(lambda x: attention(x, x, x, is_causal=True), q),
    )


@pytest.mark.parametrize(
    "a, b", [((24, 16), (3, 16, 8)), ((8, 24), (24, 16)), ((3, 8, 16), (16, 24))]
)
def test_a_grouped_product(device, a, b):
    def by_hand(a, b):
        cuts = [slice(0, 8), slice(8, 8), slice(8, 24)]
        if b.ndim == 3:
            return torch.cat([a[cut] @ each for cut, each in zip(cuts, b)])
        if a.ndim == 3:
            return torch.cat([each @ b[:, cut] for cut, each in zip(cuts, a)], 1)
        return torch.stack([a[:, cut] @ b[cut] for cut in cuts])

    a, b, ends = torch.randn(a), torch.randn(b), torch.tensor([8, 8, 24], dtype=torch.int32)
    found = with_gradients(torch._grouped_mm, a.to(device), b.to(device), ends.to(device))
    torch.testing.assert_close(found, with_gradients(by_hand, a, b), atol=1e-4, rtol=1e-4)


def test_experts_multiply_each_token_by_its_own_alone():
    config = transformers.MixtralConfig(
        hidden_size=128, intermediate_size=256, num_hidden_layers=1, vocab_size=64,
        num_attention_heads=2, num_key_value_heads=2,
    )  # fmt: skip
    with torch.device("meta"), torch.no_grad():
        model = transformers.AutoModelForCausalLM.from_config(config)
        report = libnpu.estimate(model, torch.empty(1, 64, dtype=torch.long))
    grouped = sum(row.macs for row in report.lines if row.op == "aten::_grouped_mm")
    assert grouped == 64 * 2 * 3 * 128 * 256


@pytest.mark.parametrize("limits", [{}, {"min": -1, "max": 1}, {"min": 0, "max": 7}])
def test_histc(device, limits):
    x = torch.cat([torch.randn(200), torch.arange(8.0)])
    assert x.to(device).histc(8, **limits).tolist() == x.histc(8, **limits).tolist()
    assert not metrics.executed_fallback_ops()


@pytest.mark.parametrize(
    "shape, options",
    [
        ((2, 3, 5, 4), {"scale_factor": (2, 3)}),
        ((2, 3, 5, 4), {"size": (7, 3)}),
        ((2, 3, 5, 4), {"scale_factor": 2.1}),
        ((2, 3, 5, 4), {"scale_factor": 1.5, "mode": "nearest-exact"}),
        ((2, 3, 5, 4), {"scale_factor": 2, "mode": "bilinear"}),
        ((2, 3, 5, 4), {"size": (8, 9), "mode": "bilinear", "align_corners": True}),
        ((1, 2, 5, 4), {"size": (8, 9), "mode": "bicubic"}),
        ((2, 3, 5), {"scale_factor": 2, "mode": "linear"}),
        ((1, 2, 3, 4, 2), {"scale_factor": 2}),
    ],
)
def test_resizing(device, shape, options):
    agrees(device, lambda x: F.interpolate(x, **options), torch.randn(shape), atol=1e-4, rtol=1e-4)


def test_a_resized_tensor_is_a_new_one(device):
    x = torch.ones(1, 1, 2, 2).to(device)
    F.interpolate(x, scale_factor=1).zero_()
    torch_xla.sync()
    assert x.sum().item() == 4
