"""A stand-in for a GPU: another device type, whose arithmetic the CPU does.

Like CUDA, it refuses to mix its tensors with the host's or to show them to NumPy. It counts every transfer.
"""

from collections import Counter
from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = torch.device("meta")
aten = torch.ops.aten
_MAY_MIX = {aten.copy_, aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_READS = {aten._local_scalar_dense, aten.item, aten.is_nonzero, aten.equal, aten.allclose, aten.nonzero}
_PRODUCTS = {aten.mm, aten.bmm, aten.addmm_, aten.baddbmm_, aten.matmul, aten.linalg_cholesky_ex}


class Held(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        with torch.inference_mode(False):
            held = torch.Tensor._make_wrapper_subclass(
                cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype, device=DEVICE
            )
        held.host = values
        return held

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise RuntimeError("The stand-in's tensors work only inside `stand_in()`.")

    def tolist(self):
        return self.cpu().tolist()


class Device(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()
        self.largest_host_product = 0
        self.has_float64 = True
        """False makes it refuse float64, as Apple's MPS does."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, kind = dict(kwargs or {}), func.overloadpacket
        if kind is aten.to and (result := self._decomposed(func, args, kwargs)) is not NotImplemented:
            return result
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        held = {id(each.host): each for each in tensors if isinstance(each, Held)}
        stays = bool(held) if kwargs.get("device") is None else kwargs["device"].type == DEVICE.type
        if not (held or stays):
            if kind in _PRODUCTS:
                self.largest_host_product = max(self.largest_host_product, *map(torch.numel, tensors))
            return func(*args, **kwargs)
        hosted = [each for each in tensors if each.ndim and not isinstance(each, Held)]
        if held and hosted and not (kind in _MAY_MIX and (kind is aten.copy_ or isinstance(args[0], Held))):
            raise RuntimeError(f"{func} was given tensors on two devices.")
        if kind is aten.copy_:
            stays = isinstance(args[0], Held)
        self.counts["reads"] += kind in _READS or not stays
        self.counts["uploads"] += stays and bool(hosted)
        self.counts["products"] += kind in _PRODUCTS
        if "device" in kwargs:
            kwargs["device"] = torch.device("cpu")
        args, kwargs = tree_map(lambda each: each.host if isinstance(each, Held) else each, (args, kwargs))

        def wrap(value):
            if not (stays and isinstance(value, torch.Tensor)):
                return value
            if value.dtype == torch.float64 and not self.has_float64:
                raise TypeError("This device has no float64.")
            if (same := held.get(id(value))) is None:
                return Held(value)
            if same.shape != value.shape or same.stride() != value.stride():
                return Held(value)
            return same

        return tree_map(wrap, func(*args, **kwargs))

    def _decomposed(self, func, args, kwargs):
        with self:
            return func.decompose(*args, **kwargs)


@contextmanager
def stand_in(monkeypatch):
    """Inside, `device="auto"` is the stand-in."""
    make = torch.tensor

    def tensor(*args, device=None, **options):
        return make(*args, **options).to(device)

    with monkeypatch.context() as patch, Device() as mode:
        # It makes its tensors out of a mode's sight.
        patch.setattr(torch, "tensor", tensor)
        patch.setattr("gapcast.devices._automatic", lambda: DEVICE)
        yield mode
