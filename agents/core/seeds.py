"""Independent streams of random numbers, all from a run's seed."""

import numpy as np
import torch


def seeded(*key: int, device: torch.device | str = "cpu") -> torch.Generator:
    """A generator whose stream is independent of that of any other key."""
    seed = np.random.SeedSequence(key[0], spawn_key=key[1:]).generate_state(1, np.uint64)[0]
    return torch.Generator(device).manual_seed(int(seed))
