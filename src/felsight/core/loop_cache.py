"""Keep compiled loops in `core.cache`. This is the one module that uses Numba's private interface.

Numba's own cache misses a change to a function or constant in another file, trusts a damaged entry, and
fails where nothing is writable, and it has no public way to replace it. So pyproject.toml caps Numba's
version. Raise the cap once tests/core/test_cache.py passes with the new one.
"""

import hashlib
import pickle
import sys
from collections.abc import Iterator
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from felsight.core import cache


def _code_blocks(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_blocks(constant)


def _function_parts(function: FunctionType) -> Iterator[Any]:
    """Yield a function's instructions and constants, and all that it refers to by name."""
    yield function.__defaults__
    yield tuple(cell.cell_contents for cell in function.__closure__ or ())
    for code in _code_blocks(function.__code__):
        yield code.co_code, code.co_names, code.co_varnames
        yield tuple(constant for constant in code.co_consts if not isinstance(constant, CodeType))
        for value in map(function.__globals__.get, code.co_names):
            yield value
            if isinstance(value, ModuleType) and value.__name__.startswith("felsight."):
                yield tuple(vars(value).get(name) for name in code.co_names)


def _fingerprint(value: Any, seen: set[FunctionType]) -> str:
    """Return text that changes whenever the machine code made from `value` would."""
    # A compiled function and an intrinsic each wrap a Python one.
    value = getattr(value, "__wrapped__", value)
    if isinstance(value, FunctionType) and value not in seen and not value.__module__.startswith("numpy"):
        seen.add(value)
        parts = _fingerprint(tuple(_function_parts(value)), seen)
        return f"{value.__module__}.{value.__qualname__}{parts}"
    if isinstance(value, tuple):
        return f"({','.join(_fingerprint(item, seen) for item in value)})"
    if isinstance(value, frozenset):
        return repr(sorted(map(repr, value)))
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    if isinstance(value, int | float | complex | str | bytes | slice | np.generic | np.dtype | None):
        return repr(value)
    return f"{getattr(value, '__name__', type(value).__name__)}{getattr(value, '_fields', '')}"


def _record_fields(numba_type: Any) -> list[Any]:
    """Return the field names of the named tuples in an argument, which its type's name leaves out."""
    members = getattr(numba_type, "types", ())
    return [getattr(numba_type, "fields", None), *map(_record_fields, members)]


class _CheckedCache(NullCache):
    def __init__(self, function: FunctionType, options: str) -> None:
        self._function, self._options = function, options

    @cached_property
    def _code(self) -> str:
        return _fingerprint((self._function, self._options), set())

    def _key(self, signature: Any, codegen: Any) -> str:
        versions = sys.version, numba.__version__, np.__version__
        arguments = [(str(argument), _record_fields(argument)) for argument in signature]
        return repr((self._code, versions, codegen.magic_tuple(), arguments))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba's own cache loads the whole compiler here, which a finished loop does not need.
        rtsys.initialize(target_context)
        content = cache.fetch("loops", self._key(sig, target_context.codegen()))
        if content is None:
            return None
        try:
            parts = pickle.loads(content)
        except (ImportError, AttributeError):
            # Another version stored it, with a type that has moved since.
            return None
        return CompileResult._rebuild(target_context, *parts)

    def save_overload(self, sig: Any, cres: Any) -> None:
        # Code that holds an address, such as that of a large global array, is good in this process only.
        if not cres.library.has_dynamic_globals:
            cache.store("loops", self._key(sig, cres.codegen), dumps(cres._reduce()))


def cache_on_disk(dispatcher: Any, options: str) -> None:
    """Make a function that Numba compiles with these options keep its machine code between runs."""
    dispatcher._cache = _CheckedCache(dispatcher.py_func, options)
