"""Exact derivatives by dual numbers, which carry a slope through NumPy's arithmetic."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

# Each function has a partial derivative for each argument, in terms of its value and its arguments.
_PARTIALS: dict[np.ufunc, tuple[Callable[..., object], ...]] = {
    np.add: (lambda *_: 1.0, lambda *_: 1.0),
    np.subtract: (lambda *_: 1.0, lambda *_: -1.0),
    np.multiply: (lambda f, a, b: b, lambda f, a, b: a),
    np.divide: (lambda f, a, b: np.divide(1.0, b), lambda f, a, b: -f / b),
    np.power: (lambda f, a, b: b * np.power(a, b - 1.0), lambda f, a, b: f * np.log(a)),
    np.remainder: (lambda *_: 1.0, lambda f, a, b: (f - a) / b),
    # At a kink the slope is the mean of those on its two sides.
    np.maximum: (lambda f, a, b: _step(a - b), lambda f, a, b: _step(b - a)),
    np.minimum: (lambda f, a, b: _step(b - a), lambda f, a, b: _step(a - b)),
    np.absolute: (lambda f, a: 2 * _step(a) - 1,),
    np.negative: (lambda *_: -1.0,),
    np.positive: (lambda *_: 1.0,),
    np.exp: (lambda f, a: f,),
    np.expm1: (lambda f, a: f + 1,),
    np.log: (lambda f, a: 1 / a,),
    np.log2: (lambda f, a: 1 / (a * math.log(2)),),
    np.log10: (lambda f, a: 1 / (a * math.log(10)),),
    np.log1p: (lambda f, a: 1 / (1 + a),),
    np.sqrt: (lambda f, a: 0.5 / f,),
    np.sin: (lambda f, a: np.cos(a),),
    np.cos: (lambda f, a: -np.sin(a),),
    np.tanh: (lambda f, a: 1 - f * f,),
    np.sinh: (lambda f, a: np.sqrt(1 + f * f),),
    np.arcsinh: (lambda f, a: 1 / np.sqrt(1 + a * a),),
}


class Dual(NDArrayOperatorsMixin):
    """A value and its slope. Each is a number, an array, or for a second derivative a `Dual`."""

    dtype = np.dtype(np.float64)

    def __init__(self, value: Any, slope: Any) -> None:
        self.value, self.slope = value, slope

    @property
    def ndim(self) -> int:
        return np.ndim(self.value)

    def astype(self, dtype: object, copy: bool = True) -> Dual:
        return self

    def __array_ufunc__(self, function: np.ufunc, method: str, *args: Any, **options: Any) -> Dual:
        if method != "__call__" or options or function not in _PARTIALS:
            return NotImplemented
        values = [arg.value if isinstance(arg, Dual) else arg for arg in args]
        result = function(*values)
        pairs = zip(_PARTIALS[function], args, strict=True)
        parts = (rule(result, *values) * arg.slope for rule, arg in pairs if isinstance(arg, Dual))
        return Dual(result, reduce(np.add, parts))


def _step(x: Any) -> Any:
    return _step(x.value) if isinstance(x, Dual) else np.heaviside(x, 0.5)
