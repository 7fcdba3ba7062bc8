"""Where networks and simulators run. "cpu" means the compiled loops; any other name is PyTorch's device."""

import re

from felsight.core.errors import InputError, needs_extra

CPU = "cpu"


def check_device(device: str) -> None:
    """Refuse a device that is not there. "cpu:0" runs the code of the CUDA path on the CPU, to test it."""
    if not (match := re.fullmatch(r"cpu(?::0)?|cuda(?::(\d{1,2}))?", device)):
        raise InputError(
            f"Unknown device {device}. Choose from cpu, cuda, or cuda:N for one of several cards."
        )
    if device == CPU:
        return
    needs_extra("train", "torch")
    import torch

    if device.startswith("cuda") and int(match[1] or 0) >= (cards := torch.cuda.device_count()):
        raise InputError(
            f"PyTorch {torch.__version__} finds {cards or 'no'} CUDA device{'s' * (cards > 1)}, "
            f"so it cannot use {device}. Leave out --device."
        )
