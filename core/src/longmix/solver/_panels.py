"""LAPACK's dpotrf and dpotri on a large matrix, a panel at a time, so that Ctrl-C is heard between.

These are the blocked algorithms of LAPACK itself. Both work in place on the lower triangle of a
column-major matrix, and return whether they failed.
"""

import ctypes
import functools
from typing import Any

from scipy.linalg import lapack
lazy from scipy.linalg import cython_blas, cython_lapack

from longmix.parameters import Floats

CALL_OPERATIONS = 1e10  # in one call of BLAS: about a quarter of a second
NARROWEST = 64  # columns of a panel, under which BLAS loses speed


def _panels(n: int) -> list[tuple[int, int]]:
    width = max(int(CALL_OPERATIONS / n**2), NARROWEST)
    return [(first, min(first + width, n)) for first in range(0, n, width)]


@functools.cache
def _routine(name: str) -> Any:
    """SciPy's Python wrappers would copy a part of a matrix; its C functions work in place."""
    capsule = ctypes.py_object((cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name])
    label = ctypes.PYFUNCTYPE(ctypes.c_char_p)(("PyCapsule_GetName", ctypes.pythonapi))
    address = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    return ctypes.CFUNCTYPE(None)(address(capsule, label(capsule)))


def _call(name: str, flags: str, *arguments: int | float | Floats) -> int:
    """A matrix stands for its address and its leading dimension. Gives LAPACK's `info`."""
    given: list[Any] = [flag.encode() for flag in flags]
    for value in arguments:
        if isinstance(value, int | float):
            number = ctypes.c_int(value) if isinstance(value, int) else ctypes.c_double(value)
            given.append(ctypes.byref(number))
        else:
            leading = ctypes.c_int(value.strides[1] // 8)
            given += ctypes.c_void_p(value.ctypes.data), ctypes.byref(leading)
    info = ctypes.c_int(0)
    _routine(name)(*given, *[ctypes.byref(info)] * (name in ("dpotrf", "dtrtri", "dlauum")))
    return info.value


def factor(a: Floats) -> bool:
    """A becomes L, where L L' = A."""
    if len(panels := _panels(n := len(a))) == 1:
        return bool(lapack.dpotrf(a, lower=True, clean=False, overwrite_a=True)[1])
    for i, j in panels:
        if _call("dpotrf", "L", j - i, a[i:, i:]):
            return True
        _call("dtrsm", "RLTN", n - j, j - i, 1.0, a[i:, i:], a[j:, i:])
        _call("dsyrk", "LN", n - j, j - i, -1.0, a[j:, i:], 1.0, a[j:, j:])
    return False


def invert(a: Floats) -> bool:
    """L becomes M = L^-1, and then M'M, the inverse of L L'."""
    if len(panels := _panels(n := len(a))) == 1:
        return bool(lapack.dpotri(a, lower=True, overwrite_c=True)[1])
    for i, j in reversed(panels):
        _call("dtrmm", "LLNN", n - j, j - i, 1.0, a[j:, j:], a[j:, i:])
        _call("dtrsm", "RLNN", n - j, j - i, -1.0, a[i:, i:], a[j:, i:])
        if _call("dtrtri", "LN", j - i, a[i:, i:]):
            return True
    for i, j in panels:
        _call("dtrmm", "LLTN", j - i, i, 1.0, a[i:, i:], a[i:])
        _call("dlauum", "L", j - i, a[i:, i:])
        _call("dgemm", "TN", j - i, i, n - j, 1.0, a[j:, i:], a[j:], 1.0, a[i:])
        _call("dsyrk", "LT", j - i, n - j, 1.0, a[j:, i:], 1.0, a[i:, i:])
    return False
