"""Keeping freed memory for the next step, which needs the same again."""

import ctypes
import os
import platform
from functools import cache

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_MAX = -1, -2, -4  # from malloc.h
THREAD_HEAP_BYTES = 64 * 2**20


@cache
def keep_freed_memory() -> None:
    """By default glibc unmaps each large tensor, and its successor faults in every page anew.

    This holds for the whole process. It yields to any setting of the user's own.
    """
    is_tuned = any(name.startswith("MALLOC_") and name != "MALLOC_ARENA_MAX" for name in os.environ)
    if platform.libc_ver()[0] != "glibc" or is_tuned:
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_MMAP_MAX, 0)
    mallopt(M_TRIM_THRESHOLD, -1)
    mallopt(M_TOP_PAD, THREAD_HEAP_BYTES)  # or threads other than the first drop their empty heaps
