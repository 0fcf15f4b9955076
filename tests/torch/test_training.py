"""Ten steps of training follow PyTorch on CPU, with no recompiling and no falling back."""

import pytest
import torch
import torch_xla
from torch import nn
from torch_xla.debug import metrics

import libnpu

VOCABULARY, WIDTH, LENGTH = 50, 32, 12


class Transformer(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Parameter(torch.randn(LENGTH, WIDTH))
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 64, dropout, "gelu", batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 2)
        self.head = nn.Linear(WIDTH, VOCABULARY)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(LENGTH))

    def forward(self, tokens):
        return self.head(
            self.layers(self.tokens(tokens) + self.positions, self.mask, is_causal=True)
        )


def train_transformer(device, dropout=0.0, steps=10):
    torch.manual_seed(0)
    model = Transformer(dropout).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in range(steps):
        text = ((torch.randint(VOCABULARY, (4, 1)) + torch.arange(LENGTH + 1)) % VOCABULARY).to(
            device
        )
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(text[:, :-1]).mT, text[:, 1:])
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        torch_xla.sync()
        yield loss.item()


def check_against_cpu(train, device):
    losses, compilations = [], []
    for loss in train(device):
        losses.append(loss)
        compilations.append(metrics.metric_data("CompileTime")[0])
    assert losses == pytest.approx(list(train("cpu")), rel=1e-3)
    assert losses[-1] < losses[0]
    # The second step differs from the first, which creates the optimizer's state.
    assert compilations[-1] == compilations[1]
    fallbacks = {name for name in metrics.counter_names() if name.startswith("aten::")}
    assert fallbacks <= {"aten::_local_scalar_dense"}  # Which is `.item()`.


def test_conv_net_under_sgd(device, example):
    check_against_cpu(example("torch_train.py").train, device)


def test_transformer_under_adamw(device):
    check_against_cpu(train_transformer, device)


def test_dropout_follows_the_seed(device):
    def masks(seed):
        torch_xla.manual_seed(seed)
        drawn = []
        for _ in range(2):
            drawn.append(nn.functional.dropout(torch.ones(4096, device=device), 0.25))
            torch_xla.sync()
        return torch.stack([mask.cpu() for mask in drawn])

    first = masks(1)
    assert torch.equal(first, masks(1))
    assert not torch.equal(first, masks(2))
    assert not torch.equal(first[0], first[1])
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    assert (first == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)


def test_randperm_shuffles_on_the_device_and_follows_the_seed(device):
    def orders(seed):
        torch_xla.manual_seed(seed)
        return [torch.randperm(100, device=device).tolist() for _ in range(2)]

    with libnpu.profile() as p:
        first, second = orders(1)
    assert sorted(first) == sorted(second) == list(range(100))
    assert sorted(first) != first != second
    assert orders(1) == [first, second] != orders(2)
    assert {row.file for row in p.report.lines} - {""} == {__file__}
    assert not metrics.executed_fallback_ops()
    assert torch.randperm(0, device=device).tolist() == []
    assert torch.randperm(3, dtype=torch.int32, device=device).dtype == torch.int32
