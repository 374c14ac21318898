"""What a forked process has to renew or leave alone, since it has its parent's objects but none of its threads."""

import ctypes
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

L = TypeVar("L", bound=Any)


def after_fork(renew: Callable[[], object]) -> None:
    """Have a function called in each forked process."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=renew)


def free_after_fork(lock: L) -> L:
    """Return a module's lock, which a forked process now finds free, whichever thread held it."""
    after_fork(lambda: lock._at_fork_reinit())  # noqa: SLF001  (as the standard library does for its own)
    return lock


def leave_to_parent(inherited: object) -> None:
    """Keep an object from being freed in this process, also at exit. Its cleanup would end what the parent uses."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))
