"""Finding a user's code from a reference such as `module:function` or `file.py:function`."""

import importlib
import importlib.util
import sys
import sysconfig
import traceback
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
        raise Misconfigured(f"{place} could not be imported: {_described(error)}") from error
    if name and not hasattr(module, name):
        raise Misconfigured(f"{place} has nothing called '{name}'")
    return getattr(module, name) if name else module


def _described(error: Exception) -> str:
    """With the last place in the user's own code, since a line deep in a library tells them little."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    places = [(file, line) for file, line in places if file not in (__file__, importlib.__file__) and file[0] != "<"]
    own = [(file, line) for file, line in places if not _is_library(Path(file))]
    said = f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"
    return "{}, line {}: {}".format(*(own or places)[-1], said) if places else said


def _is_library(file: Path) -> bool:
    folders = [*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), *sys.modules["turnlog"].__path__]
    return "site-packages" in file.parts or any(map(file.is_relative_to, folders))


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
