"""Small language models with random weights, as folders and as GGUF files."""

import json

import gguf
import numpy as np
from safetensors.numpy import load_file, save_file

LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "vocab_size": 96,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e4,
}
MIXTRAL = LLAMA | {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}


def save_random(folder, keys=LLAMA, seed=0):
    """With as many layers as the keys say, of the same weights whatever that is."""
    rng, width, depth = np.random.default_rng(seed), keys["hidden_size"], keys["head_dim"]
    queries, values = keys["num_attention_heads"] * depth, keys["num_key_value_heads"] * depth
    hidden, table = keys["intermediate_size"], (keys["vocab_size"], width)
    shapes = {"model.embed_tokens": table, "lm_head": table, "model.norm": (width,)}
    layer = dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (width,))
    layer |= {"self_attn.q_proj": (queries, width), "self_attn.o_proj": (width, queries)}
    layer |= {f"self_attn.{name}_proj": (values, width) for name in "kv"}
    mlp = (hidden, width), (width, hidden), (hidden, width)
    if experts := keys.get("num_local_experts"):
        layer["block_sparse_moe.gate"] = experts, width
        for i in range(experts):
            layer |= {f"block_sparse_moe.experts.{i}.w{n}": s for n, s in enumerate(mlp, 1)}
    else:
        layer |= {f"mlp.{name}_proj": s for name, s in zip(("gate", "down", "up"), mlp)}
    for i in range(keys["num_hidden_layers"]):
        shapes |= {f"model.layers.{i}.{name}": shape for name, shape in layer.items()}
    tensors = {
        f"{name}.weight": np.float32(rng.normal(len(shape) == 1, 0.12, shape))
        for name, shape in shapes.items()
    }
    tensors["model.embed_tokens.weight"] *= 16
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(keys))
    save_file(tensors, folder / "model.safetensors")
    return folder


def save_as_gguf(folder, path, kind, tokenizer=None):
    """Also rounds the folder's weights to what the file holds."""
    keys, tensors = json.loads((folder / "config.json").read_text()), {}
    is_llama, layers = "qwen" not in keys["model_type"], keys["num_hidden_layers"]
    experts = keys.get("num_local_experts") or keys.get("num_experts")
    architecture = "llama" if is_llama else "qwen3moe" if experts else "qwen3"
    writer, kind = gguf.GGUFWriter(path, architecture), gguf.GGMLQuantizationType[kind]
    writer.add_block_count(layers)
    writer.add_vocab_size(keys["vocab_size"])
    writer.add_context_length(keys["max_position_embeddings"])
    writer.add_embedding_length(keys["hidden_size"])
    writer.add_feed_forward_length(keys["intermediate_size"])
    writer.add_head_count(keys["num_attention_heads"])
    writer.add_head_count_kv(keys["num_key_value_heads"])
    writer.add_key_length(keys["head_dim"])
    writer.add_layer_norm_rms_eps(keys["rms_norm_eps"])
    writer.add_rope_freq_base(keys.get("rope_parameters", keys)["rope_theta"])
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(keys["num_experts_per_tok"])
        writer.add_expert_feed_forward_length(keys.get("moe_intermediate_size", 64))
    if tokenizer:
        tokenizer(writer)

    saved = load_file(folder / "model.safetensors")
    arch = next(number for number, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(arch, layers)
    for name, x in sorted(saved.items()):
        if x.ndim == 2 and not name.endswith("gate.weight"):
            x = gguf.quantize(x, kind)
            saved[name] = np.float32(gguf.dequantize(x, kind))
        if is_llama and name.endswith(("q_proj.weight", "k_proj.weight")):
            x = x.reshape(-1, 2, keys["head_dim"] // 2, x.shape[1]).swapaxes(1, 2).reshape(x.shape)
        before, is_expert, after = name.partition(".experts.")
        whole = before + is_expert + after.partition(".")[2]
        tensors.setdefault(names.get_name(whole, [".weight"]), []).append(x)
    for name, parts in tensors.items():
        x = np.stack(parts) if "_exps" in name else parts[0]
        writer.add_tensor(name, x, raw_dtype=kind if x.dtype == np.uint8 else None)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    save_file(saved, folder / "model.safetensors", {"format": "pt"})


def vocabulary_of(path, words):
    """What writes a tokenizer.json's byte-level vocabulary into a GGUF file."""
    described = json.loads(path.read_text())
    numbers = described["model"]["vocab"] | {
        t["content"]: t["id"] for t in described["added_tokens"]
    }
    special = {token["id"] for token in described["added_tokens"]}

    def write(writer):
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(words)
        writer.add_token_list(sorted(numbers, key=numbers.get))
        writer.add_token_types([3 if i in special else 1 for i in range(len(numbers))])
        merges = described["model"]["merges"]
        writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])

    return write
