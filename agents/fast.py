"""The precision and the number of threads that are fastest on this hardware."""

import torch


def best_precision(device: torch.device, batch_size: int, hidden_units: int) -> str:
    """bfloat16 where the hardware multiplies it natively. Emulated, it is slower than float32.
    On a CPU, converting also costs more than it saves under 2²¹ multiplications a product."""
    if device.type == "cuda":
        faster = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        features = torch.cpu.get_capabilities()
        native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))
        faster = native and batch_size * hidden_units**2 >= 2**21
    return "bfloat16" if faster else "float32"


def useful_threads(batch_size: int, hidden_units: int) -> int:
    """A thread costs more than it does, unless it gets 2²¹ multiplications of each product."""
    return max(1, batch_size * hidden_units**2 // 2**21)
