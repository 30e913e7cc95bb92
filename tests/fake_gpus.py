"""GPUs that PyTorch reports, and that fail when they are used."""

import types

import torch


def report_gpus(monkeypatch, *capabilities, driver=True, gigabytes=24):
    answers = {
        "device_count": lambda: len(capabilities),
        "is_available": lambda: driver,
        "get_arch_list": lambda: ["sm_75", "sm_80", "sm_90", "sm_100a", "compute_120"],
        "get_device_capability": lambda index: capabilities[getattr(index, "index", index) or 0],
        "get_device_name": lambda index: "Some GPU",
        "get_device_properties": lambda _: types.SimpleNamespace(total_memory=gigabytes * 10**9),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)

    def used():
        raise AssertionError("A GPU was used.")

    monkeypatch.setattr(torch.cuda, "_lazy_init", used)
