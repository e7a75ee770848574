"""One stage each of well-known image networks, as PyTorch modules. `blocks.py` times them.

A stage lies between a cheap first layer and a mean, so that no runtime has to transpose a large
argument or result: inside a whole network it would not either.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional


class Wired(nn.Module):
    """`function(x, *parts)`."""

    def __init__(self, function: Callable[..., Any], *parts: nn.Module) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x: Any) -> Any:
        return self.function(x, *self.parts)


def conv(
    read: int, made: int, size: int = 1, act: Any = nn.ReLU, stride: int = 1, groups: int = 1
) -> nn.Module:
    layer = nn.Conv2d(read, made, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(made), act())


def residual(*layers: nn.Module) -> nn.Module:
    return Wired(lambda x, f: x + f(x), nn.Sequential(*layers))


def joined(*branches: nn.Module) -> nn.Module:
    return Wired(lambda x, *fs: torch.cat([f(x) for f in fs], 1), *branches)


def squeeze_excite(width: int, narrow: int, act: Any, gate: Any) -> nn.Module:
    layers = nn.Conv2d(width, narrow, 1), act(), nn.Conv2d(narrow, width, 1), gate()
    return Wired(lambda x, f: x * f(x), nn.Sequential(nn.AdaptiveAvgPool2d(1), *layers))


def inverted(
    read: int, made: int, size: int, stride: int, act: Any = nn.ReLU6, gate: Any = None
) -> nn.Module:
    wide = 6 * read
    layers = [conv(read, wide, 1, act), conv(wide, wide, size, act, stride, wide)]
    layers += [squeeze_excite(wide, read // 4, act, gate)] if gate else []
    layers += [conv(wide, made, 1, nn.Identity)]
    return residual(*layers) if (read, stride) == (made, 1) else nn.Sequential(*layers)


def mobilenet_v2() -> list[nn.Module]:
    return [conv(3, 24), inverted(24, 24, 3, 1), inverted(24, 32, 3, 2), inverted(32, 32, 3, 1)]


def mobilenet_v3() -> list[nn.Module]:
    kinds = nn.Hardswish, nn.Hardsigmoid
    return [conv(3, 112), inverted(112, 112, 3, 1, *kinds), inverted(112, 160, 5, 2, *kinds)]


def efficientnet() -> list[nn.Module]:
    kinds = nn.SiLU, nn.Sigmoid
    return [conv(3, 24), inverted(24, 40, 5, 2, *kinds), inverted(40, 40, 5, 1, *kinds)]


def resnet() -> list[nn.Module]:
    block = residual(conv(256, 64), conv(64, 64, 3), conv(64, 256, 1, nn.Identity))
    return [conv(3, 64, 7, stride=2), nn.MaxPool2d(3, 2, 1), conv(64, 256), block, nn.ReLU()]


def densenet() -> list[nn.Module]:
    def layer(read: int) -> list[nn.Module]:
        return [nn.BatchNorm2d(read), nn.ReLU(), conv(read, 128)]

    def dense(x: Any, *layers: nn.Module) -> Any:
        features = [x]
        for each in layers:
            features.append(each(torch.cat(features, 1)))
        return torch.cat(features, 1)

    widths = range(128, 256, 32)
    layers = (nn.Sequential(*layer(n), nn.Conv2d(128, 32, 3, 1, 1, bias=False)) for n in widths)
    return [conv(3, 128), Wired(dense, *layers), *layer(256), nn.AvgPool2d(2), conv(128, 32)]


def squeezenet() -> list[nn.Module]:
    def fire(read: int, narrow: int) -> list[nn.Module]:
        return [conv(read, narrow), joined(conv(narrow, 4 * narrow), conv(narrow, 4 * narrow, 3))]

    pool = nn.MaxPool2d(3, 2, ceil_mode=True)
    return [conv(3, 64), *fire(64, 16), *fire(128, 16), pool, *fire(128, 32), conv(256, 32)]


def shufflenet() -> list[nn.Module]:
    def unit(x: Any, branch: nn.Module) -> Any:
        kept, changed = x.chunk(2, 1)
        halves = torch.cat([kept, branch(changed)], 1).unflatten(1, (2, -1))
        return halves.transpose(1, 2).flatten(1, 2)

    def branch() -> nn.Module:
        return nn.Sequential(conv(58, 58), conv(58, 58, 3, nn.Identity, groups=58), conv(58, 58))

    return [conv(3, 116), *(Wired(unit, branch()) for _ in range(3)), conv(116, 32)]


def unet() -> list[nn.Module]:
    def level(width: int, up: nn.Module, *inner: nn.Module) -> list[nn.Module]:
        below = nn.Sequential(nn.MaxPool2d(2), conv(width, 2 * width, 3), *inner, up)
        return [joined(nn.Identity(), below), conv(2 * width, width, 3)]

    smooth = nn.Sequential(nn.Upsample(scale_factor=2, mode="bilinear"), conv(32, 16))
    return [conv(3, 16, 3), *level(16, smooth, *level(32, nn.ConvTranspose2d(64, 32, 2, 2)))]


def yolo() -> list[nn.Module]:
    def split(x: Any, bottleneck: nn.Module) -> Any:
        halves = x.chunk(2, 1)
        return torch.cat([*halves, bottleneck(halves[1])], 1)

    def pyramid(x: Any) -> Any:
        levels = [x]
        for _ in range(3):
            levels.append(functional.max_pool2d(levels[-1], 5, 1, 2))
        return torch.cat(levels, 1)

    act = nn.SiLU
    below = [conv(64, 64, 3, act, 2), Wired(pyramid), conv(256, 128, 1, act)]
    neck = joined(nn.Sequential(*below, nn.Upsample(scale_factor=2)), nn.Identity())
    partial = Wired(split, residual(conv(32, 32, 3, act), conv(32, 32, 3, act)))
    return [conv(3, 64, 1, act), neck, conv(192, 64, 1, act), partial, conv(96, 64, 1, act)]


def group_norm() -> list[nn.Module]:
    def half() -> list[nn.Module]:
        return [nn.GroupNorm(8, 64), nn.SiLU(), nn.Conv2d(64, 64, 3, 1, 1)]

    return [conv(3, 64), residual(*half(), *half())]


def swin() -> list[nn.Module]:
    """The attention of a block with shifted windows, and a merging of patches."""
    width, heads, side = 96, 3, 7

    def attention(x: Any, norm: nn.Module, inward: nn.Module, outward: nn.Module) -> Any:
        count = x.shape[1] // side
        rolled = norm(x).roll((-3, -3), (1, 2)).view(-1, count, side, count, side, width)
        windows = rolled.transpose(2, 3).reshape(-1, side * side, width)
        q, k, v = inward(windows).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        back = outward(mixed).view(-1, count, count, side, side, width).transpose(2, 3)
        return x + back.reshape(x.shape).roll((3, 3), (1, 2))

    def merging(x: Any, norm: nn.Module, narrow: nn.Module) -> Any:
        corners = [x[:, row::2, column::2] for column in (0, 1) for row in (0, 1)]
        return narrow(norm(torch.cat(corners, 3))).permute(0, 3, 1, 2)

    return [
        conv(3, width),
        Wired(lambda x: x.permute(0, 2, 3, 1)),
        Wired(attention, nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)),
        Wired(merging, nn.LayerNorm(4 * width), nn.Linear(4 * width, 2 * width, bias=False)),
    ]


# The layers, and the batch, height and width of the image.
BLOCKS: dict[str, tuple[Callable[[], list[nn.Module]], tuple[int, int, int]]] = {
    "mobilenet_v2": (mobilenet_v2, (1, 56, 56)),
    "mobilenet_v2_batch": (mobilenet_v2, (4, 56, 56)),
    "mobilenet_v2_odd": (mobilenet_v2, (1, 53, 75)),
    "mobilenet_v3": (mobilenet_v3, (1, 14, 14)),
    "efficientnet": (efficientnet, (1, 56, 56)),
    "efficientnet_batch": (efficientnet, (3, 38, 38)),
    "resnet": (resnet, (1, 224, 224)),
    "resnet_odd_batch": (resnet, (3, 97, 131)),
    "densenet": (densenet, (1, 28, 28)),
    "squeezenet": (squeezenet, (1, 55, 55)),
    "shufflenet": (shufflenet, (1, 28, 28)),
    "unet": (unet, (1, 96, 96)),
    "yolo": (yolo, (1, 40, 40)),
    "group_norm": (group_norm, (1, 32, 32)),
    "swin": (swin, (1, 56, 56)),
}


def block(name: str) -> tuple[nn.Module, Any]:
    """With seeded weights, and an image for it."""
    torch.manual_seed(0)
    layers, (batch, *sides) = BLOCKS[name]
    return nn.Sequential(*layers(), nn.AdaptiveAvgPool2d(1)), torch.randn(batch, 3, *sides)
