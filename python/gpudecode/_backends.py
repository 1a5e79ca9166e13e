"""The process's one backend for each device and allocator."""

import os
import warnings

from . import _native

_backends: dict[tuple[str, object], _native.Backend] = {}
_limits = ""

# A child has none of their threads.
os.register_at_fork(after_in_child=_backends.clear)


def backend(device: object, allocator: object = None) -> _native.Backend:
    name = f"cuda:{device}" if isinstance(device, int) else str(device)
    name = "cuda:0" if name == "cuda" else name
    if known := _backends.get((name, allocator)):
        return known
    opened = _backends.setdefault((name, allocator), _native.Backend(name, _limits, allocator))
    if warning := opened.warning():
        warnings.warn(warning, RuntimeWarning, stacklevel=2)
    return opened


def set_limits(**limits: int) -> None:
    """Set limits on memory and input for later reads, and the others back to their defaults.

    Args:
        limits: `working_bytes`, `streaming_bytes`, `staging_bytes`, `buffer_bytes`, `page_bytes`,
            `footer_bytes`, `nesting_depth` or `columns`.
    """
    global _limits
    settings = ",".join(f"{name}={value}" for name, value in limits.items())
    _native.Backend.check_limits(settings)
    _limits = settings
    release_memory()
    _backends.clear()


def release_memory() -> None:
    """Give idle memory back, as `torch.cuda.empty_cache` does. This may wait for the whole device."""
    for opened in list(_backends.values()):
        opened.release_memory()
