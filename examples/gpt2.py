"""Generate text with pretrained GPT-2 on the NPU, and show where the cycles went.

The model is plain JAX. Besides libnpu it needs huggingface_hub, safetensors and tokenizers,
which are the extra `examples`.
"""

import argparse
import json
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import libnpu

try:
    from safetensors.numpy import load_file
except ModuleNotFoundError:
    sys.exit('This needs libnpu\'s extra `examples`: pip install "libnpu[examples]"')

MODEL = "distilbert/distilgpt2"
FILES = ("config.json", "model.safetensors", "tokenizer.json")


def download():
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(MODEL, allow_patterns=FILES))


def load(folder):
    """Returns the configuration, and the weights nested by the parts of their dotted names."""
    params = {}
    for name, array in load_file(folder / "model.safetensors").items():
        *parents, leaf = name.removeprefix("transformer.").split(".")
        # Old checkpoints store the causal mask beside the weights.
        if parents[-1] == "attn":
            continue
        node = params
        for parent in parents:
            node = node.setdefault(parent, {})
        node[leaf] = array
    return json.loads((folder / "config.json").read_text()), params


def dense(p, x):
    return x @ p["weight"] + p["bias"]


@jax.named_scope("layer_norm")
def layer_norm(p, x):
    centred = x - x.mean(-1, keepdims=True)
    variance = jnp.mean(centred * centred, -1, keepdims=True)
    return centred * jax.lax.rsqrt(variance + 1e-5) * p["weight"] + p["bias"]


@jax.named_scope("attention")
def attention(p, x, cache, start):
    heads, capacity, width = cache[0].shape
    query, *fresh = dense(p["c_attn"], x).reshape(len(x), 3, heads, width).transpose(1, 2, 0, 3)
    keys, values = (
        jax.lax.dynamic_update_slice(old, new, (0, start, 0))
        for old, new in zip(cache, fresh, strict=True)
    )
    scores = jnp.einsum("hqd,hkd->hqk", query, keys) * width**-0.5
    visible = jnp.arange(capacity) <= start + jnp.arange(len(x))[:, None]
    weights = jax.nn.softmax(jnp.where(visible, scores, -jnp.inf))
    mixed = jnp.einsum("hqk,hkd->qhd", weights, values)
    return dense(p["c_proj"], mixed.reshape(x.shape)), (keys, values)


@jax.named_scope("mlp")
def mlp(p, x):
    return dense(p["c_proj"], jax.nn.gelu(dense(p["c_fc"], x)))


def forward(params, tokens, caches, start):
    """Returns the hidden states of tokens that begin at position `start`, and the new caches."""
    with jax.named_scope("embedding"):
        positions = jax.lax.dynamic_slice_in_dim(params["wpe"]["weight"], start, len(tokens))
        x = params["wte"]["weight"][tokens] + positions
    updated = []
    for layer, cache in enumerate(caches):
        p = params["h"][str(layer)]
        attended, cache = attention(p["attn"], layer_norm(p["ln_1"], x), cache, start)
        x += attended
        x += mlp(p["mlp"], layer_norm(p["ln_2"], x))
        updated.append(cache)
    return layer_norm(params["ln_f"], x), updated


@jax.named_scope("logits")
def logits(params, hidden):
    return hidden @ params["wte"]["weight"].T


@partial(jax.jit, donate_argnames="caches")
def next_token(params, tokens, caches, start):
    hidden, caches = forward(params, tokens, caches, start)
    return logits(params, hidden[-1:]).argmax(-1), caches


def empty_caches(config, capacity):
    """Returns the keys and the values of every layer."""
    shape = config["n_head"], capacity, config["n_embd"] // config["n_head"]
    return [tuple(np.zeros((2, *shape), np.float32)) for _ in range(config["n_layer"])]


def generate(config, params, prompt, count, device):
    """Returns the `count` most likely tokens to follow the prompt, one after another."""
    state = params, np.array(prompt, np.int32), empty_caches(config, len(prompt) + count)
    params, tokens, caches = jax.device_put(state, device)
    generated, start = [], 0
    for _ in range(count):
        start, (tokens, caches) = start + len(tokens), next_token(params, tokens, caches, start)
        generated.append(tokens.item())
    return generated


def load_tokenizer(folder):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    # From version 1.0 of the package, a tokenizer is compiled before use.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="The best way to design a new chip is")
    parser.add_argument("--tokens", type=int, default=32, help="how many to generate")
    parser.add_argument("--weights", type=Path, metavar="FOLDER", help=f"instead of {MODEL}")
    parser.add_argument("--compare", action="store_true", help="check the tokens against CPU's")
    args = parser.parse_args()

    folder = args.weights or download()
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        parser.error(f"{folder} has no {', '.join(missing)}")
    config, params = load(folder)
    tokenizer = load_tokenizer(folder)
    prompt = list(tokenizer.encode(args.prompt).ids)
    if not prompt or not 0 < args.tokens <= config["n_positions"] - len(prompt):
        parser.error(f"give a prompt and a count of at most {config['n_positions']} tokens in all")

    with libnpu.profile() as profile:
        generated = generate(config, params, prompt, args.tokens, jax.devices("npu")[0])
    print(tokenizer.decode(prompt + generated), profile.report, sep="\n\n")
    print(f"\n{args.tokens / profile.report.seconds:,.0f} simulated tokens per second")

    if args.compare:
        expected = generate(config, params, prompt, args.tokens, jax.devices("cpu")[0])
        if generated != expected:
            sys.exit(f"CPU generates other tokens: {tokenizer.decode(expected)!r}")
        print(f"All {args.tokens} tokens equal CPU's.")


if __name__ == "__main__":
    main()
