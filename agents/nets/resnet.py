"""ResNet-18 (He et al., 2016) for small images: a 3 × 3 first layer, and no pooling after it."""

from torch import Tensor, nn


def convolution(inputs: int, channels: int, kernel: int, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(inputs, channels, kernel, stride, kernel // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return nn.Sequential(layer, nn.BatchNorm2d(channels))


class Block(nn.Module):
    def __init__(self, inputs: int, channels: int, stride: int) -> None:
        super().__init__()
        self.first = convolution(inputs, channels, 3, stride)
        self.second = convolution(channels, channels, 3)
        self.shortcut = convolution(inputs, channels, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = self.second(self.first(x).relu()) + self.shortcut(x)
        return total.relu()


class ResNet18(nn.Module):
    """Four stages of two blocks. Each doubles the channels, and the last has `hidden_units`."""

    def __init__(self, shape: tuple[int, ...], outputs: int, hidden_units: int = 512) -> None:
        super().__init__()
        if len(shape) != 3:
            raise ValueError(f"resnet18 needs images, and not inputs of shape {shape}")
        if hidden_units < 8:
            raise ValueError(
                "resnet18 needs hidden_units of at least 8: its first stage has an eighth"
            )
        widths = [hidden_units // share for share in (8, 8, 4, 2, 1)]
        self.stem = convolution(shape[0], widths[0], 3)
        self.blocks = nn.Sequential()
        for inputs, channels, stride in zip(widths, widths[1:], (1, 2, 2, 2), strict=False):
            self.blocks.extend([Block(inputs, channels, stride), Block(channels, channels, 1)])
        self.head = nn.Linear(hidden_units, outputs)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.head(self.blocks(self.stem(x).relu()).mean((2, 3)))
        return logits
