"""How near compiled code comes to a chip's limit.

The limit is the longer of two times: the program's products at the arrays' peak rate, and its
arguments and results crossing HBM once.
"""

import argparse
import math

import jax
import jax.extend
import jax.numpy as jnp
import models
import networks

import libnpu

CASES = {
    "matmul 4096^3": models.matmul(4096, 4096, 4096),
    "matmul 1500 x 2500 x 3500": models.matmul(1500, 2500, 3500),
    "matmul 4096^3 int8": models.matmul(4096, 4096, 4096, jnp.int8),
    "softmax 16384 x 2048": models.softmax(16384, 2048),
    "Llama-3-8B prefill, 1024 tokens": models.llama_8b(2, 1, 1024),
    "Llama-3-8B decode, batch 1": models.llama_8b(2, 1, 1, context=1024),
    "Llama-3-8B gradient, 1024 tokens": models.gradient_of(*models.llama_8b(1, 1, 1024)),
    "conv net, batch 16": models.conv_net(16, 224, [64, 128, 256, 512]),
    "BERT-base, 128 tokens": networks.bert(12, 768, 128),
    "BERT-large's layer, 384 tokens": networks.bert(1, 1024, 384),
    "ResNet-50, batch 1": networks.resnet50(1),
    "ResNet-50, batch 32": networks.resnet50(32),
}


def limit(fn, shapes, report):
    target, matrix = report.target, report.target.matrix
    arrays = jax.tree.leaves([shapes, jax.eval_shape(fn, *shapes)])
    traffic = sum(array.size * array.dtype.itemsize for array in arrays)
    rate, passes = matrix.speeds[{1: "int8", 2: "bf16", 4: "f32"}[arrays[0].dtype.itemsize]]
    peak = target.cores * matrix.arrays * matrix.rows * matrix.columns * rate / passes
    return max(products(jax.make_jaxpr(fn)(*shapes)) / peak, traffic / target.hbm.bytes_per_cycle)


def products(jaxpr):
    """Counted from the program, since a report's include any that the compiler repeats."""
    total = sum(map(products, jax.extend.core.subjaxprs(getattr(jaxpr, "jaxpr", jaxpr))))
    for equation in jaxpr.eqns:
        operands, numbers = equation.invars, equation.params.get("dimension_numbers")
        if equation.primitive.name == "dot_general":
            depth = math.prod(operands[0].aval.shape[dim] for dim in numbers[0][0])
            total += equation.outvars[0].aval.size * depth
        elif equation.primitive.name == "conv_general_dilated":
            filters = operands[1].aval
            total += equation.outvars[0].aval.size * filters.size // filters.shape[-1]
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--target", default="server")
    parser.add_argument("-k", default="", metavar="TEXT", help="run only the matching cases")
    args = parser.parse_args()
    for name, (fn, shapes) in CASES.items():
        if args.k in name:
            report = libnpu.estimate(fn, *shapes, target=args.target)
            share = limit(fn, shapes, report) / report.cycles
            print(f"{name:34} {report.cycles:15,} cycles, {share:6.1%} of the limit", flush=True)


if __name__ == "__main__":
    main()
