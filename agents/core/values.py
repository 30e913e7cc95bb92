"""What a critic's outputs stand for: a value, the chances of fixed values, or quantiles."""

import torch
from torch import Tensor
from torch.nn import functional as F


class Scalar:
    """Each critic gives `size` numbers for a sample. Outputs are (critics, batch, size)."""

    size = 1

    def estimate(self, outputs: Tensor) -> Tensor:
        """The outputs in a form that can be averaged over critics."""
        return outputs

    def mean(self, estimate: Tensor) -> Tensor:
        return estimate.mean(-1)

    def q(self, outputs: Tensor) -> Tensor:
        return self.mean(self.estimate(outputs))

    def combined(self, outputs: Tensor, how: str) -> Tensor:
        """The critics' mean estimate or, with `min`, that of the lowest. It is (batch, size)."""
        estimates = self.estimate(outputs)
        if how == "mean":
            return estimates.mean(0)
        lowest = self.mean(estimates).argmin(0)
        return estimates.gather(0, lowest[None, :, None].expand(1, -1, self.size))[0]

    def loss(self, outputs: Tensor, shift: Tensor, discount: Tensor, following: Tensor) -> Tensor:
        """For the target shift + discount · following. It is (critics, batch)."""
        return (outputs - (shift + discount * following)).square()[..., 0]


class Quantiles(Scalar):
    """Dabney et al. (2018): the Huber loss of each quantile against each of the target's."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.size = size
        self.levels = ((torch.arange(size, device=device) + 0.5) / size)[:, None]

    def loss(self, outputs: Tensor, shift: Tensor, discount: Tensor, following: Tensor) -> Tensor:
        error = (shift + discount * following)[:, None] - outputs[..., None]
        huber = F.huber_loss(error, torch.zeros_like(error), reduction="none")
        return (torch.where(error < 0, 1 - self.levels, self.levels) * huber).mean(-1).sum(-1)


class Categorical(Scalar):
    """Bellemare et al. (2017): a softmax over evenly spaced atoms, trained by cross-entropy."""

    def __init__(self, size: int, limit: float, device: torch.device) -> None:
        self.size, self.limit = size, limit
        self.atoms = torch.linspace(-limit, limit, size, device=device)

    def estimate(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    def mean(self, estimate: Tensor) -> Tensor:
        return (estimate * self.atoms).sum(-1)

    def loss(self, outputs: Tensor, shift: Tensor, discount: Tensor, following: Tensor) -> Tensor:
        moved = (shift + discount * self.atoms).clamp(-self.limit, self.limit)
        # Each moved atom is shared by its two neighbours. A scatter would not repeat on a GPU.
        distance = (moved[..., None] - self.atoms).abs() * ((self.size - 1) / (2 * self.limit))
        target = (following[..., None] * (1 - distance).relu()).sum(-2)
        return -(target * outputs.log_softmax(-1)).sum(-1)
