"""The tuned path: which device, number format and memory layout to compute in."""

from typing import Literal

import torch
from torch import nn

from reid_models.allocator import keep_freed_memory

Precision = Literal["auto", "bf16", "float32"]


def default_device() -> torch.device:
    return torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")


def uses_bf16(precision: Precision, device: torch.device) -> bool:
    """`auto` takes bf16 only where the hardware has it, since emulating it is slower."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def place(model: nn.Module, device: torch.device, precision: Precision) -> torch.autocast:
    """Moves `model` to `device`, and returns the context in which to run it."""
    model.to(device)
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            module.weight.data = module.weight.data.to(memory_format=torch.channels_last)
    bf16 = uses_bf16(precision, device)
    if device.type == "cpu":
        keep_freed_memory()
    if device.type == "cuda":
        # TF32 keeps three digits. Beside bf16 that costs nothing; float32 must mean float32.
        torch.backends.cudnn.allow_tf32 = bf16
    return torch.autocast(device.type, torch.bfloat16, enabled=bf16, cache_enabled=False)
