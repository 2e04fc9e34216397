"""Where models run, and in which precision."""

import functools
import os

import torch


@functools.cache
def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@functools.cache
def precision() -> torch.dtype:
    """bf16 where the hardware computes in it. Emulated bf16 is slower than fp32."""
    if os.environ.get("FAIRSET_PRECISION") == "fp32":
        return torch.float32
    if device().type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if native else torch.float32


def autocast() -> torch.autocast:
    return torch.autocast(device().type, torch.bfloat16, enabled=precision() == torch.bfloat16)


def has_fast_fused_attention() -> bool:
    """On a CPU without AMX, torch's fused attention runs bf16 at fp32 speed, and plain products beat it."""
    return device().type == "cuda" or precision() == torch.float32 or torch.cpu._is_amx_tile_supported()
