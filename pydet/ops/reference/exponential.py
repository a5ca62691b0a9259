"""The kernels' own exp and pow, step for step. torch's differ between devices in the last bit."""

import math

import torch
from torch import Tensor

_LN_2_HIGH, _LN_2_LOW = float.fromhex("0x1.62e42feep-1"), float.fromhex("0x1.a39ef35793c76p-33")


def exp_of_negative(x: Tensor) -> Tensor:
    """`x.exp()` for float64 values of at most 0, as 2**k times Taylor's series of the rest."""
    x = x.clamp(min=-746)
    rounder = 1.5 * 2**52 + 1023 + 64
    k = (x * 1.4426950408889634 + rounder) - rounder
    rest = (x - k * _LN_2_HIGH) - k * _LN_2_LOW
    series = torch.zeros_like(x)
    for n in range(13, -1, -1):
        series = series * rest + 1 / math.factorial(n)
    return series * (k.long() + 1023 + 64 << 52).view(torch.float64) * 2.0**-64


def power_of_fraction(base: Tensor, exponent: float) -> Tensor:
    """`base ** exponent` for values from 0 to 1 and a positive exponent."""
    mantissa, twos = base.double().frexp()
    is_low = mantissa < 0.7071067811865476
    mantissa, twos = torch.where(is_low, 2 * mantissa, mantissa), twos.double() - is_low.double()
    s = (mantissa - 1) / (mantissa + 1)
    series = torch.zeros_like(s)
    for n in range(21, 0, -2):
        series = series * (s * s) + 2 / n
    logarithm = twos * 0.6931471805599453 + s * series
    return exp_of_negative((logarithm * exponent).clamp(max=0)).to(base.dtype).where(base > 0, 0)
