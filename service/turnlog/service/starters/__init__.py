"""What `turnlog init` writes. Each folder holds one starter's settings and its sample files."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from turnlog.events.domain.errors import Misconfigured

_HERE = Path(__file__).parent
_SETTINGS = "turnlog.toml"
NEXT_STEPS = {
    "docs": ("turnlog ingest handbook --index handbook", 'turnlog ask c1 "How long is parental leave?" --agent docs'),
    "shop": ("turnlog ingest products.jsonl --index products", 'turnlog ask c2 "black shoes" --agent shop'),
    "tools": ('turnlog ask c3 "Cancel my jacket order" --agent orders   # needs TURNLOG_MODEL_URL',),
    "desk": (
        "turnlog keys create NAME --role staff   # to sign in to the console, for approvals and the queue",
        "uvicorn desk_site:site                  # the customer's page, at http://127.0.0.1:8000",
        "# `turnlog up` needs TURNLOG_MODEL_URL for the desk's assistants",
    ),
}
# The desk opens the API to a web page, so it is written only when it is named.
USUAL = ("docs", "shop", "tools")


@dataclass(frozen=True)
class Written:
    path: Path
    action: str  # created, extended, or kept as it was


def write_starters(folder: Path, names: Sequence[str]) -> list[Written]:
    """Overwrites nothing: a file that is there stays, and turnlog.toml only gains what it lacks."""
    if unknown := [name for name in names if name not in NEXT_STEPS]:
        raise Misconfigured(f"there is no starter named {unknown[0]!r}; the starters are {', '.join(NEXT_STEPS)}")
    starters = [_HERE / name for name in dict.fromkeys(names)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        written = [
            _add_settings(folder / _SETTINGS, [(starter / _SETTINGS).read_text("utf-8") for starter in starters])
        ]
        for starter in starters:
            written += [_copy(sample, folder / sample.relative_to(starter)) for sample in _samples(starter)]
    except OSError as error:
        raise Misconfigured(f"{error.filename} could not be written: {error.strerror}") from error
    return written


def _add_settings(path: Path, starters: list[str]) -> Written:
    existed = path.exists()
    try:
        before = after = path.read_bytes().decode("utf-8-sig") if existed else ""
        for starter in starters:
            after = _with_starter(after, starter)
        tomllib.loads(after)
    except (ValueError, TypeError) as error:
        raise Misconfigured(f"the starters cannot be added to {path}: {error}") from error
    if after == before:
        return Written(path, "kept")
    path.write_bytes(after.encode())
    return Written(path, "extended" if existed else "created")


def _with_starter(settings: str, starter: str) -> str:
    """A starter may begin with a paragraph of plain settings, which TOML wants above every table."""
    present, wanted = tomllib.loads(settings), tomllib.loads(starter)
    names = wanted.pop("assistants").keys()
    if taken := [name for name in names if name in present.get("assistants", {})]:
        if len(taken) < len(names):
            raise ValueError(f"it has an assistant named {taken[0]!r} already; rename that, or use another folder")
        return settings
    if wanted:
        plain, _, starter = starter.partition("\n\n")
        settings = settings if wanted.keys() & present.keys() else f"{plain}\n" + (settings and f"\n{settings}")
    return f"{settings}\n{starter}" if settings else starter


def _samples(starter: Path) -> list[Path]:
    files = (path for path in sorted(starter.rglob("*")) if path.is_file())
    return [path for path in files if path.name != _SETTINGS and path.suffix != ".pyc"]


def _copy(sample: Path, path: Path) -> Written:
    if path.exists():
        return Written(path, "kept")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(sample.read_bytes())
    return Written(path, "created")
