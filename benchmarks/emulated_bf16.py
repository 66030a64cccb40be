"""`paml evaluate --precision bf16`, at a bearable speed on a CPU with no bf16 instructions.

    python -m benchmarks.emulated_bf16 --data DATA

Such instructions multiply bf16 numbers, add them in fp32 and round the result. So does this.
"""

import sys
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_any_only, tree_map_only

from paml.cli import main

PRODUCTS = ("linear", "matmul", "einsum", "conv2d", "convolution", "mm", "addmm", "bmm")


class ProductsInFp32(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_product = func.overloadpacket.__name__ in PRODUCTS
        if is_product and tree_any_only(torch.Tensor, lambda t: t.dtype == torch.bfloat16, args):
            wide = tree_map_only(torch.Tensor, torch.Tensor.float, args)
            return func(*wide, **kwargs or {}).bfloat16()
        return func(*args, **kwargs or {})


if __name__ == "__main__":
    with ProductsInFp32():
        sys.exit(main(["evaluate", "--precision", "bf16", "--device", "cpu", *sys.argv[1:]]))
