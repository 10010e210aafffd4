"""Where bfloat16 is faster than float32. No proof uses it."""

import torch


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies it natively."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return torch.cpu._is_avx512_bf16_supported()
