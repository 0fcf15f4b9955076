"""Run a Llama-style model on the NPU in bf16, int8 or int4, and say how fast and how close it is.

The model is plain JAX: quantised weights are multiplied by their scales where they are used, and
the compiler keeps that in SRAM. Besides libnpu this needs the extra `examples`.
"""

import argparse
import json
import math
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import libnpu

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GROUP = 128


class Config(NamedTuple):
    layers: int
    width: int
    hidden: int
    heads: int
    key_heads: int
    depth: int
    vocabulary: int
    epsilon: float
    frequencies: tuple[float, ...]
    stop_tokens: tuple[int, ...]


def read_config(path):
    c = json.loads(path.read_text(encoding="utf-8"))
    if c.get("model_type") != "llama" or c.get("attention_bias") or c.get("mlp_bias"):
        raise ValueError(f"{path} is not that of a Llama-style model without biases")
    width, heads = c["hidden_size"], c["num_attention_heads"]
    depth = c.get("head_dim") or width // heads
    rope = c.get("rope_scaling") or c.get("rope_parameters") or {}
    frequencies = rope.get("rope_theta", c.get("rope_theta", 1e4)) ** -np.arange(0, 1, 2 / depth)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "llama3":  # Long waves are stretched, and short ones are left alone.
        turns = rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
        ends = rope["low_freq_factor"], rope["high_freq_factor"]
        frequencies *= np.interp(turns, ends, (1 / rope["factor"], 1))
    elif kind != "default":
        raise ValueError(f"{path} asks for {kind} rotary embeddings, which this example lacks")
    return Config(
        layers=c["num_hidden_layers"],
        width=width,
        hidden=c["intermediate_size"],
        heads=heads,
        key_heads=c.get("num_key_value_heads") or heads,
        depth=depth,
        vocabulary=c["vocab_size"],
        epsilon=c.get("rms_norm_eps", 1e-6),
        frequencies=tuple(frequencies.tolist()),
        stop_tokens=tuple(np.ravel(c.get("eos_token_id", ())).tolist()),
    )


def layer_shapes(c):
    """By their names in a checkpoint. A matrix is [outputs, inputs]."""
    return {
        "input_layernorm": (c.width,),
        "self_attn.q_proj": (c.heads * c.depth, c.width),
        "self_attn.k_proj": (c.key_heads * c.depth, c.width),
        "self_attn.v_proj": (c.key_heads * c.depth, c.width),
        "self_attn.o_proj": (c.width, c.heads * c.depth),
        "post_attention_layernorm": (c.width,),
        "mlp.gate_proj": (c.hidden, c.width),
        "mlp.up_proj": (c.hidden, c.width),
        "mlp.down_proj": (c.width, c.hidden),
    }


def assemble(c, tensor):
    """The weights, with the layers stacked. `tensor(name, shape)` gives each."""
    layers = {
        name: jnp.stack([tensor(f"model.layers.{i}.{name}", shape) for i in range(c.layers)])
        for name, shape in layer_shapes(c).items()
    }
    return {
        "embedding": tensor("model.embed_tokens", (c.vocabulary, c.width)),
        "layers": layers,
        "norm": tensor("model.norm", (c.width,)),
        "head": tensor("lm_head", (c.vocabulary, c.width)),
    }


def load_weights(c, folder):
    from safetensors.flax import load_file

    saved = {name: x for f in folder.glob("*.safetensors") for name, x in load_file(f).items()}
    saved.setdefault("lm_head.weight", saved["model.embed_tokens.weight"])
    return assemble(c, lambda name, shape: saved[f"{name}.weight"].reshape(shape))


def quantise(matrix, dtype, group):
    """Integers [..., outputs, groups, group], and a scale for each group."""
    w = matrix.astype(jnp.float32).reshape(*matrix.shape[:-1], -1, group)
    limits = jnp.iinfo(dtype)
    # There is one more negative integer than positive, so the largest weight takes that one.
    low, high = w.min(-1, keepdims=True), w.max(-1, keepdims=True)
    scale = (jnp.where(high > -low, high, low) / limits.min).astype(jnp.bfloat16)
    steps = jnp.round(w / jnp.where(scale == 0, 1, scale))
    return jnp.clip(steps, limits.min, limits.max).astype(dtype), scale


@partial(jax.jit, static_argnames="precision")
def convert(weights, precision):
    """int8 has a scale for each output, and int4 one for each group. The head is never int4."""

    def matrix(w, precision):
        if precision == "int4":
            return quantise(w, jnp.int4, math.gcd(w.shape[-1], GROUP))
        return quantise(w, jnp.int8, w.shape[-1])

    result = jax.tree.map(lambda w: w.astype("f4" if precision == "f32" else "bfloat16"), weights)
    if precision in ("int8", "int4"):
        matrices = {name: w for name, w in weights["layers"].items() if w.ndim == 3}
        result["layers"] |= {name: matrix(w, precision) for name, w in matrices.items()}
        result["head"] = matrix(weights["head"], "int8")
    return result


def linear(x, w, dtype=None):
    if isinstance(w, tuple):
        integers, scale = w
        w = (integers.astype(x.dtype) * scale).reshape(len(integers), -1)
    return jnp.matmul(x, w.T, preferred_element_type=dtype)


def rms_norm(c, x, gain):
    wide = x.astype(jnp.float32)
    factor = lax.rsqrt((wide * wide).mean(-1, keepdims=True) + c.epsilon)
    return (wide * factor).astype(x.dtype) * gain


@jax.named_scope("attention")
def attention(c, w, x, cache, layer, start, rotation):
    def heads_of(name):
        return linear(x, w[f"self_attn.{name}_proj"]).reshape(len(x), -1, c.depth)

    def rotate(y):
        halves = y.reshape(len(y), -1, 2, c.depth // 2)
        cosines, sines = rotation
        return (halves * cosines + halves[:, :, ::-1] * sines).astype(y.dtype).reshape(y.shape)

    fresh = rotate(heads_of("k")), heads_of("v")
    cache = [
        lax.dynamic_update_slice(old, new[None], (layer, start, 0, 0))
        for old, new in zip(cache, fresh, strict=True)
    ]
    keys, values = (lax.dynamic_index_in_dim(part, layer, keepdims=False) for part in cache)
    queries = rotate(heads_of("q")).reshape(len(x), c.key_heads, -1, c.depth)
    scores = jnp.einsum("thgd,shd->hgts", queries, keys, preferred_element_type=jnp.float32)
    visible = jnp.arange(len(keys)) <= start + jnp.arange(len(x))[:, None]
    weights = jax.nn.softmax(jnp.where(visible, scores * c.depth**-0.5, -jnp.inf))
    mixed = jnp.einsum("hgts,shd->thgd", weights.astype(x.dtype), values)
    return linear(mixed.reshape(len(x), -1), w["self_attn.o_proj"]), cache


@jax.named_scope("mlp")
def mlp(w, x):
    gated = jax.nn.silu(linear(x, w["mlp.gate_proj"])) * linear(x, w["mlp.up_proj"])
    return linear(gated, w["mlp.down_proj"])


@partial(jax.jit, static_argnums=(0, 5), donate_argnums=3)
def forward(c, weights, tokens, cache, start, last=1):
    """For the last few of tokens that begin at `start`: the likeliest next, and all the logits."""
    angles = (start + jnp.arange(len(tokens)))[:, None, None, None] * jnp.array(c.frequencies)
    rotation = jnp.cos(angles), jnp.sin(angles) * jnp.array([[-1.0], [1.0]])

    def block(state, inputs):
        (x, cache), (layer, w) = state, inputs
        normed = rms_norm(c, x, w["input_layernorm"])
        attended, cache = attention(c, w, normed, cache, layer, start, rotation)
        x += attended
        return (x + mlp(w, rms_norm(c, x, w["post_attention_layernorm"])), cache), None

    state = weights["embedding"][tokens], cache
    (x, cache), _ = lax.scan(block, state, (jnp.arange(c.layers), weights["layers"]))
    logits = linear(rms_norm(c, x[-last:], weights["norm"]), weights["head"], jnp.float32)
    return logits.argmax(-1), logits, cache


def empty_cache(c, capacity, dtype=jnp.bfloat16):
    return [jnp.zeros((c.layers, capacity, c.key_heads, c.depth), dtype) for _ in range(2)]


def generate(c, weights, prompt, count, device):
    """Yields each token, its logits, and the simulated seconds that it took."""
    state = weights, np.int32(prompt), empty_cache(c, len(prompt) + count)
    weights, tokens, cache = jax.device_put(state, device)
    start = 0
    for _ in range(count):
        with libnpu.profile() as profile:
            following, logits, cache = forward(c, weights, tokens, cache, start)
        start, tokens = start + len(tokens), following
        yield tokens.item(), np.asarray(logits)[0], profile.report.seconds
        if tokens.item() in c.stop_tokens:
            return


def exact_logits(c, weights, prompt, generated):
    """What the float32 model on CPU gives at each step, after the same tokens."""
    tokens = np.int32([*prompt, *generated[:-1]])
    cache = empty_cache(c, len(tokens), jnp.float32)
    return np.asarray(forward(c, convert(weights, "f32"), tokens, cache, 0, len(generated))[1])


def show_speed(first, each):
    print(f"Time to first token: {first * 1e3:.3f} ms, simulated")
    if each:
        print(f"Tokens per second:   {1 / each:,.1f}, simulated")


def estimate(c, precision, prompt_length, count):
    def state():
        weights = assemble(c, lambda _, shape: jnp.zeros(shape, jnp.bfloat16))
        return convert(weights, precision), empty_cache(c, prompt_length + count)

    weights, cache = jax.eval_shape(state)
    first, each = (
        libnpu.estimate(forward, c, weights, jax.ShapeDtypeStruct((n,), "int32"), cache, start)
        for n, start in ((prompt_length, 0), (1, prompt_length))
    )
    show_speed(first.seconds, each.seconds)
    peak, size = max(first.hbm_peak_bytes, each.hbm_peak_bytes), first.target.hbm.bytes
    verdict = "" if peak <= size else ", so it does not fit"
    print(f"HBM:                 {peak / 2**30:.2f} of {size / 2**30:g} GiB{verdict}")


def chat(c, folder, precision, text, count):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    # From version 1.0 of the package, a tokenizer is compiled before use.
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    settings = folder / "tokenizer_config.json"
    template = json.loads(settings.read_bytes()).get("chat_template") if settings.exists() else ""
    if "<|im_start|>" in str(template):
        text = f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n"
    prompt, weights = list(tokenizer.encode(text).ids), load_weights(c, folder)

    steps, shown = [], 0
    for step in generate(c, convert(weights, precision), prompt, count, jax.devices("npu")[0]):
        steps.append(step)
        # A token may end part of the way through a character.
        text = tokenizer.decode([token for token, _, _ in steps]).rstrip("\ufffd")
        print(text[shown:], end="", flush=True)
        shown = len(text)
    print("\n")

    generated, logits, seconds = zip(*steps, strict=True)
    show_speed(seconds[0], np.mean(seconds[1:] or 0))
    exact = exact_logits(c, weights, prompt, generated)
    errors, same = np.array(logits) - exact, np.sum(exact.argmax(-1) == generated)
    print(
        f"Logits against f32:  RMS error {np.sqrt(np.mean(errors**2)):.3f} (their spread is "
        f"{exact.std(-1).mean():.2f}), largest {np.abs(errors).max():.2f}; "
        f"f32 picks the same token at {same} of {len(generated)} steps"
    )


def find_config(model, needs_weights):
    if (path := Path(model)).exists():
        return path / "config.json" if path.is_dir() else path
    from huggingface_hub import snapshot_download

    files = ["config.json", *["model*.safetensors", "tokenizer*.json"] * needs_weights]
    return Path(snapshot_download(model, allow_patterns=files)) / "config.json"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="What does a compiler do?")
    parser.add_argument("--model", default=MODEL, help="a hub name, a folder or a config.json")
    parser.add_argument("--precision", choices=("bf16", "int8", "int4"), default="bf16")
    parser.add_argument("--tokens", type=int, default=32, help="the most to generate")
    parser.add_argument("--estimate", action="store_true", help="time it from config.json alone")
    parser.add_argument("--prompt-tokens", type=int, default=128, help="for --estimate")
    args = parser.parse_args()
    if not args.prompt or min(args.tokens, args.prompt_tokens) < 1:
        parser.error("give a prompt, and counts of at least 1")

    try:
        path = find_config(args.model, needs_weights=not args.estimate)
        config = read_config(path)
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {args.model}: {error}")
    except KeyError as error:
        parser.error(f"the config.json of {args.model} has no {error}")
    if args.estimate:
        estimate(config, args.precision, args.prompt_tokens, args.tokens)
    elif all(any(path.parent.glob(name)) for name in ("*.safetensors", "tokenizer.json")):
        # All but the model itself, which is put on the NPU by name, runs on the host.
        with jax.default_device(jax.devices("cpu")[0]):
            chat(config, path.parent, args.precision, args.prompt, args.tokens)
    else:
        parser.error(f"{path.parent} lacks weights or tokenizer.json; --estimate needs neither")


if __name__ == "__main__":
    main()
