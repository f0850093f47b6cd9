"""What TF32 would do to the solvers. It is emulated, by rounding the factors of each product to ten bits."""

import numpy as np
import pandas as pd
import torch
from agreement import draw_case
from measure import show
from problems import solve, worst_errors
from torch.overrides import TorchFunctionMode

FACTORS = {torch.mm: slice(0, 2), torch.bmm: slice(0, 2), torch.Tensor.baddbmm_: slice(1, 3)}


class Tf32(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        args = list(args)
        if func in FACTORS:
            rounded = ((each.view(torch.int32) + 0x1000) & -0x2000 for each in args[FACTORS[func]])
            args[FACTORS[func]] = [each.view(torch.float32) for each in rounded]
        return func(*args, **kwargs or {})


def run():
    rows = []
    for seed, family in enumerate(["pixels, step 0.02", "unit rows", "tables"] * 3):
        *case, _ = draw_case(family, np.random.default_rng(seed))
        plain = solve(*case, 3000, "fast")
        with Tf32():
            rounded = solve(*case, 3000, "fast")
        counts = {"float32 gradients": plain[-1].gradients, "TF32 gradients": rounded[-1].gradients}
        rows.append({"family": family, **counts, **worst_errors(case[0], rounded, plain)})
    show("The fast solver over 3,000 steps, and TF32's differences from float32", pd.DataFrame(rows))
