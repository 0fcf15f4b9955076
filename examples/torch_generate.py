"""Continue a prompt with a GPT-2 from the Hugging Face hub, and report what it cost.

PJRT_DEVICE=NPU python examples/torch_generate.py "The compiler"
"""

import argparse

import torch
import torch_xla
from transformers import AutoModelForCausalLM, AutoTokenizer

import libnpu


@torch.no_grad()
def generate(model, prompt, count):
    """Greedy decoding. Every step has the same shapes, so one compiled program serves them all."""
    tokens = list(prompt)
    for _ in range(count):
        # Attention is causal, so the padding on the right changes nothing on its left.
        padded = tokens + [0] * (len(prompt) + count - len(tokens))
        inputs = torch.tensor([padded]).to(model.device)
        last = torch.tensor([len(tokens) - 1]).to(model.device)
        logits = model(inputs, logits_to_keep=last, use_cache=False).logits
        tokens.append(logits.argmax().item())
    return tokens


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="A compiler is a program that")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--tokens", type=int, default=8, help="how many to generate")
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model).to(torch_xla.device())
    with libnpu.profile() as profile:
        tokens = generate(model, tokenizer.encode(args.prompt), args.tokens)
    print(tokenizer.decode(tokens), profile.report, sep="\n\n")


if __name__ == "__main__":
    main()
