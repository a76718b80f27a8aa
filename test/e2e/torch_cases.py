"""Small functions that exporters and compilers are known to get wrong, with their inputs."""

import torch
from torch import nn
from torch.nn import functional as F


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4))


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape) + sum(shape)))


def tensor(*values):
    return torch.tensor(values)


def through_slices(x):
    y = x + 1
    row, corner = y[1], y[:2, 1:3]
    y[:, ::2] *= 3
    corner.t()[0].fill_(7)
    y.diagonal().neg_()
    y.view(-1)[5:9] = -2
    return y, row + 0, corner + 0


def copies_stay_apart(x):
    y = x + 1
    copied, shared = y.t().reshape(-1), y.reshape(-1)
    same, other = y.contiguous(), y.t().contiguous()
    y.mul_(2)
    y.float().add_(1)
    y.double().add_(100)
    return copied, shared, same, other


def through_bits(x):
    y, z = x + 1, x + 2
    bits = z.view(torch.int32)
    y.view(torch.int32).bitwise_and_(-(2**22))
    z.mul_(2)
    return y, bits + 0, bits.as_strided((2,), (3,), 1) + 0


def through_lists(x):
    y, row = x + 1, x[0] + 1
    grids = torch.meshgrid(row, row[1:], indexing="xy")
    _, stretched = torch.broadcast_tensors(y, row)
    turned, summed = torch.einsum("ij->ji", y), torch.einsum("ij->j", y)
    torch.einsum("ii->i", y[:2, :2]).zero_()
    row.mul_(2)
    return y, grids[0] * grids[1], stretched + 0, turned + 0, summed


def through_indices(x):
    y = x.clone()
    y[x > 0.5] = 9
    y[[0, 2], 1:] += x[1, 1:]
    y[1:, [3, 0]] = x[:3, :2]
    return y.unbind(0)[1].zero_() + y


def rotary(x, angles):
    turned = (
        torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2))
        * torch.polar(torch.ones_like(angles), angles)[:3]
    )
    return torch.view_as_real(turned).flatten(2)


def within_regions(x):
    with torch.no_grad():
        y = x * 2
        y[0] = 0
    with torch.autocast("cpu", enabled=False):
        return y.add_(1) @ x


IMAGE, SQUARE, BIG = random(2, 3, 9, 7), random(4, 4), 2**24
EDGES = tensor(
    -120.0,
    -20.0,
    -1.0,
    -1e-8,
    -0.0,
    0.0,
    1e-8,
    0.5,
    1.0,
    8.0,
    30.0,
    1000.0,
    torch.inf,
    -torch.inf,
    torch.nan,
)
SHARES = tensor(0.0, 1e-30, 1e-7, 0.02, 0.5, 0.6, 1 - 1e-7, 1.0)

# Each element is right to a few parts in a million of itself.
EXACT = {
    "logsigmoid": (F.logsigmoid, EDGES[:-4]),
    "log1p": (torch.log1p, EDGES),
    "writes through bits": (through_bits, random(3, 4)),
    "expm1": (torch.expm1, EDGES),
    "softplus": (lambda x: F.softplus(x, 2, 3), EDGES[1:]),
    "atan2": (lambda x: torch.atan2(x[:, None], x), EDGES),
    "hypot": (lambda x: torch.hypot(x[:, None], x * 1e30), EDGES),
    "log2": (
        lambda x: (x.log2().floor(), x.log10().floor()),
        torch.cat([2.0 ** torch.arange(-30, 30), 10.0 ** torch.arange(11)]),
    ),
    "products of bytes that wrap": (
        lambda x: [
            (y[0].addbmm(y, y), torch.einsum("ij,jk,kl->il", *y)) for y in (x.byte(), x.char())
        ],
        torch.arange(48).reshape(3, 4, 4) * 37,
    ),
    "erfc": (lambda x: (x.erfc(), torch.special.erfcx(x)), torch.linspace(-3, 9, 49)),
    "erfinv": (lambda p: (torch.erfinv(p), torch.special.ndtri(p)), SHARES),
    "gamma": (
        lambda x: (x.lgamma(), x.digamma(), x.i0()),
        tensor(-7.3, -2.0, -0.5, 0.0, 1e-5, 0.4, 1.0, 2.0, 7.9, 8.1, 19.0, 50.0),
    ),
    "floor division": (
        lambda a, b: (a // b, a % b, torch.div(a, b, rounding_mode="trunc")),
        tensor(BIG + 1, -BIG * BIG - 3, 2**62 + 1, 7),
        tensor(1, 2, -3, -2),
    ),
    "real floor division": (
        lambda a, b: (a // b, a % b),
        tensor(1.0, 6.0, -7.5, 0.3),
        tensor(0.1, 0.2, 2.0, 0.0),
    ),
    "promotion": (
        lambda a, b: (a + 0.5, a / 2, a > 0.5, a == b, b + b.sum(), b * True),
        tensor(1, 0, 255).byte(),
        tensor(1, 0, -1).char(),
    ),
    "large integers": (
        lambda a: (a + (2**53 + 1), a.masked_fill(a > 0, -(2**63)), a.sum(), a.abs().max()),
        tensor(2**60 + 1, -3),
    ),
    "rounding": (
        lambda x: (x.round(), x.round(decimals=1), x.bfloat16().float(), x.long()),
        tensor(0.5, 1.5, -2.5, 0.25, 257.0),
    ),
    "NaN": (
        lambda x: (x.relu(), x.clamp(0, 1), x.max(0)[1], x.sign(), x.sort()[0], x.cummax(0)[1]),
        EDGES.flip(0).roll(3),
    ),
}

CLOSE = {
    "writes through views of lists": (through_lists, random(3, 4)),
    "divisor_override": (
        lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, divisor_override=1),
        IMAGE,
    ),
    "adaptive pools": (
        lambda x: (F.adaptive_avg_pool2d(x, (4, 9)), *F.adaptive_max_pool2d(x, (2, 5), True)),
        IMAGE,
    ),
    "label smoothing": (
        lambda x, y, w: F.cross_entropy(x, y, w.abs(), ignore_index=1, label_smoothing=0.2),
        SQUARE,
        tensor(3, 1, 0, 2),
        random(4),
    ),
    **{
        f"{mode} by {factor}{' antialiased' * smooths}": (
            lambda x, mode=mode, factor=factor, smooths=smooths: F.interpolate(
                x, scale_factor=factor, mode=mode, antialias=smooths
            ),
            IMAGE,
        )
        for mode, smooths in [
            ("nearest", False),
            ("nearest-exact", False),
            ("bilinear", False),
            ("bicubic", False),
            ("bilinear", True),
            ("bicubic", True),
        ]
        for factor in (0.45, 1.1, 1.2)
    },
    "nearest in large images": (
        lambda x: [
            F.interpolate(y, scale_factor=(1.5, 2.2))
            for y in (x, x.contiguous(memory_format=torch.channels_last))
        ],
        random(1, 4, 90, 4),
    ),
    "nearest where f32 rounds": (lambda x: F.interpolate(x, size=82), random(1, 1, 2)),
    "same padding": (
        lambda x, w: F.conv2d(x, w, padding="same", dilation=(1, 2)),
        IMAGE,
        random(5, 3, 4, 2),
    ),
    "a grid of one row": (
        lambda t: F.affine_grid(t, [2, 1, 1, 3], align_corners=True),
        random(2, 2, 3),
    ),
    "a transposed conv whose phases have three, two or no taps": (
        lambda x, w: F.conv_transpose2d(x, w, stride=(2, 4), padding=(2, 1), dilation=(3, 2)),
        random(1, 3, 6, 7),
        random(3, 16, 5, 5),
    ),
    "integer convolutions": (
        lambda x, w: F.conv_transpose1d(F.conv1d(x, w, padding=1), w, stride=2),
        (random(1, 2, 5) * 2**20).long(),
        (random(3, 2, 2) * 2**10).long(),
    ),
    "writes through slices": (through_slices, SQUARE),
    "copies stay apart": (copies_stay_apart, SQUARE),
    "writes through indices": (through_indices, SQUARE),
    "as_strided": (lambda x: (x.t() + 1)[1:].as_strided((2, 3), (5, 1)) * 2, SQUARE),
    "regions": (within_regions, SQUARE),
    "cond": (lambda x: torch.cond(x.sum() > 0, lambda x: x.cos(), lambda x: x.sin(), (x,)), SQUARE),
    "while_loop": (
        lambda x: torch.while_loop(
            lambda i, y: i < 3, lambda i, y: (i + 1, y @ x), (torch.tensor(0), x.clone())
        )[1],
        SQUARE,
    ),
    "a mask": (lambda x: x[x[:, 0] > 0] * x.max().item(), SQUARE),
}

# `torch.compile` leaves these to PyTorch.
COMPLEX = {
    "rotary": (rotary, random(2, 3, 8), random(5, 4)),
    "spectrogram": (
        lambda x: torch.stft(x, 16, 5, 12, torch.hann_window(12), return_complex=True).abs(),
        random(2, 60),
    ),
    "fourier": (
        lambda x: (
            torch.fft.irfft2(torch.fft.rfft2(x, norm="ortho") * 2, x.shape[2:]),
            torch.fft.fftn(x, dim=(1, 2)).real,
        ),
        IMAGE,
    ),
}
