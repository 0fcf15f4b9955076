"""Quantise pretrained ResNet-18 to int8, run it on the edge chip, and compare its bits with CPU's.

From pixels to logits, the quantised network computes only on integers. Besides libnpu this needs
the extra `examples`.
"""

import argparse
import os
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import libnpu

try:
    from safetensors.numpy import load_file
except ModuleNotFoundError:
    sys.exit('This needs libnpu\'s extra `examples`: pip install "libnpu[examples]"')

MODEL = "timm/resnet18.a1_in1k"
SIZE, MEAN, DEVIATION = 224, np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
# Sums are rescaled in fixed point. This leaves int32 room for 16 times the range of int8.
FRACTION_BITS = 20


def fold_batch_norms(saved):
    """Each layer's weights, as HWIO, and its bias."""
    layers = {"fc": (saved["fc.weight"].T[None, None], saved["fc.bias"])}
    for name in (key.removesuffix(".weight") for key, w in saved.items() if w.ndim == 4):
        norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
        gain = saved[f"{norm}.weight"] / np.sqrt(saved[f"{norm}.running_var"] + 1e-5)
        bias = saved[f"{norm}.bias"] - saved[f"{norm}.running_mean"] * gain
        layers[name] = saved[f"{name}.weight"].transpose(2, 3, 1, 0) * gain, bias
    return layers


def convolve(x, w, stride, dtype=None):
    padding, layout = [(len(w) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x, w, (stride, stride), padding, dimension_numbers=layout, preferred_element_type=dtype
    )


def max_pool(x):
    least = np.array(jnp.iinfo(x.dtype).min if x.dtype == jnp.int8 else -np.inf, x.dtype)
    padding = (0, 0), (1, 1), (1, 1), (0, 0)
    return lax.reduce_window(x, least, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)


def network(x, layers, unit, pool=max_pool):
    """The wiring. `unit(name, terms)` is the ReLU of a sum of (layer or None, input, stride)."""
    x = pool(unit("conv1", [("conv1", x, 2)]))
    for block in sorted(name.removesuffix(".conv2") for name in layers if name.endswith("conv2")):
        first, second, shortcut = (f"{block}.{part}" for part in ("conv1", "conv2", "downsample.0"))
        shortcut, stride = (shortcut, 2) if shortcut in layers else (None, 1)
        x = unit(second, [(second, unit(first, [(first, x, stride)]), 1), (shortcut, x, stride)])
    return x


@jax.jit
def run_float(layers, images):
    """The logits, and the greatest value that each unit gave."""
    peaks = {}

    def unit(name, terms):
        parts = (convolve(x, layers[n][0], s) + layers[n][1] if n else x for n, x, s in terms)
        y = jax.nn.relu(sum(parts))
        peaks[name] = y.max()
        return y

    features = network(images, layers, unit).mean((1, 2))
    peaks["fc"] = features.max()
    return features @ layers["fc"][0][0, 0] + layers["fc"][1], peaks


def quantise(layers, images):
    """The integer model, and what one step of its input and of its logits is worth.

    Weights have a scale for each output channel. Activations have one for each unit, from `images`.
    """
    logits, peaks = jax.device_get(run_float(layers, images))
    model = {}

    def fixed(x):
        return np.round(np.float64(x) * 2**FRACTION_BITS).astype(np.int32)

    def rescale(name, step_in, step_out):
        w, bias = layers[name]
        steps = np.maximum(np.abs(w).max((0, 1, 2)), 1e-30) / 127
        integers = np.round(w / steps).astype(np.int8)
        model[name] = integers, fixed(steps * step_in / step_out), fixed(bias / step_out)

    def unit(name, terms):
        step = peaks[name] / 127
        for layer, step_in, _ in terms:
            if layer:
                rescale(layer, step_in, step)
            else:
                model[f"{name}.skip"] = fixed(step_in / step)
        return step

    input_step, logit_step = np.abs(images).max() / 127, np.abs(logits).max() / 127
    step = network(input_step, layers, unit, pool=lambda step: step)
    model["features"] = fixed(step / (peaks["fc"] / 127))
    rescale("fc", peaks["fc"] / 127, logit_step)
    return model, input_step, logit_step / 2**FRACTION_BITS


@jax.jit
def run_integer(model, pixels):
    def layer(name, x, stride):
        w, multiplier, bias = model[name]
        return convolve(x, w, stride, jnp.int32) * multiplier + bias

    def narrow(total):
        rounded = (total + (1 << FRACTION_BITS - 1)) >> FRACTION_BITS
        return jnp.clip(rounded, 0, 127).astype(jnp.int8)

    def unit(name, terms):
        with jax.named_scope(name):
            first, *others = (
                layer(n, x, stride) if n else x.astype(jnp.int32) * model[f"{name}.skip"]
                for n, x, stride in terms
            )
            return narrow(sum(others, first))

    x = network(pixels, model, unit)
    multiplier = model["features"] // (x.shape[1] * x.shape[2])
    return layer("fc", narrow(x.sum((1, 2), jnp.int32, keepdims=True) * multiplier), 1)[:, 0, 0]


def clouds(count, size=SIZE):
    """Noise with the spectrum of a photograph, for when no photograph is given."""
    noise = np.random.default_rng(0).standard_normal((count, size, size, 3))
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(size)] * 2))[..., None] + 1 / size
    pictures = np.fft.ifft2(np.fft.fft2(noise, axes=(1, 2)) / frequency, axes=(1, 2)).real
    return np.clip(0.5 + 0.25 * pictures / pictures.std(), 0, 1)


def read_picture(path):
    from PIL import Image, ImageOps

    return np.asarray(ImageOps.fit(Image.open(path).convert("RGB"), (SIZE, SIZE))) / 255


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pictures", nargs="*", type=Path, help="to calibrate on, and to classify")
    parser.add_argument("--weights", type=Path, help=f"a model.safetensors, instead of {MODEL}'s")
    args = parser.parse_args()
    os.environ.setdefault("NPU_TARGET", "edge")  # JAX reads it when it is first used.
    if not args.weights:
        from huggingface_hub import hf_hub_download

        args.weights = hf_hub_download(MODEL, "model.safetensors")
    try:
        layers = fold_batch_norms(load_file(args.weights))
        pictures = np.stack([*map(read_picture, args.pictures)]) if args.pictures else clouds(2)
    except OSError as error:
        parser.error(str(error))
    images = ((pictures - MEAN) / DEVIATION).astype(np.float32)

    cpu, npu = jax.devices("cpu")[0], jax.devices("npu")[0]
    with jax.default_device(cpu):
        model, input_step, logit_step = quantise(layers, images)
        exact = np.asarray(run_float(layers, images)[0])
    frames = np.round(images / input_step).astype(np.int8)[:, None]

    def run_on(device):
        placed = jax.device_put(model, device)
        return np.concatenate([run_integer(placed, jax.device_put(x, device)) for x in frames])

    with libnpu.profile() as profile:
        logits = run_on(npu)
    print(profile.report, end="\n\n")
    for name, ours, theirs in zip(args.pictures or ["noise"] * 2, logits, exact, strict=True):
        error = np.sqrt(np.mean((ours * logit_step - theirs) ** 2))
        print(
            f"{name}: class {ours.argmax()} in int8 and {theirs.argmax()} in f32; "
            f"the logits' RMS error is {error:.2f}, and their spread {theirs.std():.2f}"
        )
    report = profile.report
    print(
        f"{len(frames) / report.seconds:,.1f} simulated frames per second on {report.target.name}"
    )
    if not np.array_equal(logits, run_on(cpu)):
        sys.exit("The logits differ from CPU's.")
    print(f"All {logits.size:,} logits have the same bits as on CPU.")


if __name__ == "__main__":
    main()
