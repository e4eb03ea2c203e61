"""What makes several workers compute the same gradients as one: gathering, and batch norm."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


def worker_count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def worker_rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def gather(local: Tensor) -> Tensor:
    """All workers' rows, in rank order. Gradients flow back to the worker that owns each row."""
    return _Gather.apply(local) if worker_count() > 1 else local


def total(local: Tensor) -> Tensor:
    """The sum over workers, without gradients."""
    result = local.detach().clone(memory_format=torch.contiguous_format)
    if worker_count() > 1:
        dist.all_reduce(result)
    return result


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, local: Tensor) -> Tensor:
        gathered = local.new_empty(worker_count() * len(local), *local.shape[1:])
        dist.all_gather(list(gathered.chunk(worker_count())), local.contiguous())
        return gathered

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return total(gradient).chunk(worker_count())[worker_rank()]


class GlobalBatchNorm(TorchFunctionMode):
    """Inside this context, every batch norm that trains takes its statistics over all workers.

    PyTorch's SyncBatchNorm needs GPUs and replaces modules. This works on any device, and on
    the batch norm subclasses that timm uses. Workers must hold equally many rows.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.batch_norm and kwargs["training"]:
            settings = (kwargs[name] for name in ("weight", "bias", "momentum", "eps"))
            return _GlobalBatchNorm.apply(*args, *settings)
        return func(*args, **kwargs)


class _GlobalBatchNorm(torch.autograd.Function):
    """Built from the fused single-device kernels, with one exchange in each direction."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        momentum: float,
        eps: float,
    ) -> Tensor:
        # These running statistics are discarded; they make the kernel answer in full precision.
        spare = x.new_zeros(2, x.shape[1], dtype=torch.promote_types(x.dtype, torch.float32))
        local = torch.stack(torch.batch_norm_update_stats(x, spare[0], spare[1], 0.0))
        means, variances = gather(local[None]).unbind(1)
        variance_of_means, mean = torch.var_mean(means, dim=0, correction=0)
        variance = variances.mean(dim=0) + variance_of_means
        count = worker_count() * x.numel() // x.shape[1]
        if running_mean is not None and running_var is not None:
            running_mean.lerp_(mean, momentum)
            running_var.lerp_(variance * (count / (count - 1)), momentum)
        ctx.save_for_backward(x, weight, mean, variance)
        ctx.count, ctx.eps = count, eps
        return F.batch_norm(x, mean, variance, weight, bias, eps=eps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, variance = ctx.saved_tensors
        inverse_std = (variance + ctx.eps).rsqrt()
        gain = inverse_std if weight is None else weight * inverse_std
        _, to_weight, to_bias = torch.ops.aten.native_batch_norm_backward(
            gradient, x, gain, None, None, mean, inverse_std, True, ctx.eps, [False, True, True]
        )
        # dx = gain * (dy - mean(dy) - normalised(x) * mean(dy * normalised(x)))
        slope, offset = total(torch.stack([to_weight, to_bias])) * (gain / -ctx.count)
        to_x = F.batch_norm(x, mean, variance, slope, offset, eps=ctx.eps)
        to_x.addcmul_(gradient, gain.view(-1, *[1] * (x.ndim - 2)).to(x.dtype))
        wants_weight, wants_bias = ctx.needs_input_grad[3:5]
        to_parameters = (to_weight if wants_weight else None, to_bias if wants_bias else None)
        return to_x, None, None, *to_parameters, None, None
