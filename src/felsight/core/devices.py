"""Check where networks run. "cpu" means the compiled loops; any other name is PyTorch's device."""

import re

from felsight.core.errors import InputError, needs_extra

CPU = "cpu"


def check_device(device: str) -> None:
    """Refuse a device that is not there. "cpu:0" runs the code of the CUDA path on the CPU, to test it."""
    match = re.fullmatch(r"cpu(?::0)?|cuda(?::(\d{1,2}))?", device)
    if not match:
        raise InputError(
            f"Unknown device {device}. Choose from cpu, cuda, or cuda:N for one of several cards."
        )
    if device == CPU:
        return
    needs_extra("train", "torch")
    import torch

    cards = torch.cuda.device_count()
    if device.startswith("cuda") and int(match[1] or 0) >= cards:
        found = "1 CUDA device" if cards == 1 else f"{cards or 'no'} CUDA devices"
        raise InputError(
            f"PyTorch {torch.__version__} finds {found}, so it cannot use {device}. Leave out --device."
        )
