"""Train a conv net to find the bright quarter of an image. Nothing here is specific to the NPU.

PJRT_DEVICE=NPU python examples/torch_train.py
npu profile examples/torch_train.py
"""

import torch
import torch_xla
from torch import nn

STEPS, BATCH, SIDE = 10, 16, 16


def make_model():
    def stage(inputs, outputs):
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)

    head = nn.Linear(16 * (SIDE // 4) ** 2, 4)
    return nn.Sequential(*stage(3, 8), *stage(8, 16), nn.Flatten(), head)


def random_batch():
    labels = torch.randint(4, (BATCH,))
    quarters = nn.functional.one_hot(labels, 4).float().view(BATCH, 1, 2, 2)
    images = torch.randn(BATCH, 3, SIDE, SIDE) + nn.functional.interpolate(quarters, SIDE)
    return images, labels


def train(device):
    """Yields each step's loss."""
    torch.manual_seed(0)
    model = make_model().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    for _ in range(STEPS):
        images, labels = (tensor.to(device) for tensor in random_batch())
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        torch_xla.sync()  # Runs the whole step as one program, and updates the weights in place.
        yield loss.item()


if __name__ == "__main__":
    for step, loss in enumerate(train(torch_xla.device())):
        print(f"step {step}: loss {loss:.4f}")
