"""Finding a user's code from a reference such as `module:function` or `file.py:function`."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from turnlog.events.domain.errors import Misconfigured


def load(reference: str) -> object:
    place, _, name = reference.partition(":")
    try:
        module = _file(Path(place).resolve()) if place.endswith(".py") else _module(place)
    except Misconfigured:
        raise
    except Exception as error:
        raise Misconfigured(f"{place} could not be imported: {type(error).__name__}: {error}") from error
    if name and not hasattr(module, name):
        raise Misconfigured(f"{place} has nothing called '{name}'")
    return getattr(module, name) if name else module


def _module(name: str) -> ModuleType:
    # Last, so that a file in the working folder shadows no installed package.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    return importlib.import_module(name)


def _file(path: Path) -> ModuleType:
    """Loaded once, so that tools and hooks from one file share its state."""
    if (name := str(path.with_suffix("")).replace(".", "_")) not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        assert spec.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
