"""The kernels' own exp and pow, step for step. torch's differ between devices in the last bit."""

import math

import torch
from torch import Tensor


def exp_of_negative(x: Tensor) -> Tensor:
    """`x.exp()` for float32 or float64 values of at most 0, as 2**k times Taylor's series of the rest."""
    is_float = x.dtype == torch.float32
    mantissa_bits, bias, integers = (23, 127, torch.int32) if is_float else (52, 1023, torch.int64)
    x = x.clamp(min=-104 if is_float else -746)
    rounder = 1.5 * 2**mantissa_bits + bias + 64
    k = (x * 1.4426950408889634 + rounder) - rounder
    rest = (x - k * float.fromhex("0x1.62e4p-1")) - k * 1.4286068203094173e-6  # ln 2, in two parts
    series = torch.zeros_like(x)
    for n in range(6 if is_float else 12, 0, -2):
        series = series * (rest * rest) + (1 / math.factorial(n) + rest * (1 / math.factorial(n + 1)))
    power_of_two = ((k.to(integers) + bias + 64) << mantissa_bits).view(x.dtype)
    return ((series * (rest * rest) + rest) + 1) * power_of_two * 2.0**-64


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
