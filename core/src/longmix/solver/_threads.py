"""BLAS threads. NumPy's and SciPy's separate pools fight the kernels, and each other, for cores."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

lazy from threadpoolctl import OpenBLASController, ThreadpoolController

from longmix._kernels import busy_threads, thread_count

_lock = threading.Lock()
_original: list[int] = []


@functools.cache
def _pools() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set(counts: list[int]) -> None:
    for pool, count in zip(_pools(), counts, strict=True):
        pool.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()  # or it would obey no other thread


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """The limit is process-wide, so the last of several nested or concurrent users lifts it."""
    global _original
    thread = threading.get_ident()
    if thread in busy_threads:
        yield
        return
    try:
        with _lock:
            if not busy_threads:
                _original = [pool.get_num_threads() for pool in _pools()]
            busy_threads.add(thread)
            _set([1] * len(_original))
        yield
    finally:
        with _lock:
            if busy_threads == {thread}:
                _set(_original)
            busy_threads.discard(thread)


@contextlib.contextmanager
def threaded_blas() -> Iterator[None]:
    """Lift that limit for one large factorization, unless other threads are at work too."""
    with _lock:
        if len(busy_threads) == 1:
            _set([min(count, thread_count()) for count in _original])
    try:
        yield
    finally:
        with _lock:
            if busy_threads:
                _set([1] * len(_original))


def _forget_other_threads() -> None:
    """A forked child has none of them, so they will lift no limit and release no lock."""
    global _lock
    _lock, held = threading.Lock(), bool(busy_threads)
    busy_threads.intersection_update({threading.get_ident()})
    if held and not busy_threads:
        _set(_original)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_other_threads)
