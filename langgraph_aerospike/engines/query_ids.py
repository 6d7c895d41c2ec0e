"""Keeping forked processes from sending the same query ids, which the server refuses.

The C library inside the client draws the ids from a generator in each OS thread, and seeds
those from one pool of random bytes. A fork copies both, and a new client resets neither.
"""

import ctypes
import os
from functools import cache

import aerospike

_FIRST_PROCESS = os.getpid()
_POOL_BYTES = 8192


def reseed_if_forked() -> None:
    if os.getpid() == _FIRST_PROCESS:
        return
    library = _library()
    # The largest draw that is allowed empties the pool, and the system refills it.
    library.cf_get_rand_buf(ctypes.create_string_buffer(_POOL_BYTES), _POOL_BYTES - 1)
    library.as_random_init(ctypes.c_void_p(library.as_random_instance()))


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.PyDLL(aerospike.__file__)
    library.as_random_instance.restype = ctypes.c_void_p
    return library
