"""What `turnlog init` writes. Each folder holds one assistant's table and its sample files."""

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
}


@dataclass(frozen=True)
class Written:
    path: Path
    action: str  # created, extended, or kept as it was


def write_starters(folder: Path, names: Sequence[str]) -> list[Written]:
    """Overwrites nothing: a file that is there stays, and turnlog.toml only gains the assistants that it lacks."""
    if unknown := [name for name in names if name not in NEXT_STEPS]:
        raise Misconfigured(f"there is no starter named {unknown[0]!r}; the starters are {', '.join(NEXT_STEPS)}")
    starters = [_HERE / name for name in dict.fromkeys(names)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        written = [_add_tables(folder / _SETTINGS, [(starter / _SETTINGS).read_text("utf-8") for starter in starters])]
        for starter in starters:
            written += [_copy(sample, folder / sample.relative_to(starter)) for sample in _samples(starter)]
    except OSError as error:
        raise Misconfigured(f"{error.filename} could not be written: {error.strerror}") from error
    return written


def _add_tables(path: Path, tables: list[str]) -> Written:
    existed = path.exists()
    try:
        before = path.read_text("utf-8-sig") if existed else ""
        present = tomllib.loads(before).get("assistants", {})
        missing = [table for table in tables if not any(name in present for name in tomllib.loads(table)["assistants"])]
        addition = "\n".join(["", *missing] if before else missing)
        tomllib.loads(before + addition)
    except (ValueError, TypeError) as error:
        raise Misconfigured(f"the starters cannot be added to {path}: {error}") from error
    if not missing:
        return Written(path, "kept")
    with path.open("a", encoding="utf-8") as file:
        file.write(addition)
    return Written(path, "extended" if existed else "created")


def _samples(starter: Path) -> list[Path]:
    files = (path for path in sorted(starter.rglob("*")) if path.is_file())
    return [path for path in files if path.name != _SETTINGS and path.suffix != ".pyc"]


def _copy(sample: Path, path: Path) -> Written:
    if path.exists():
        return Written(path, "kept")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(sample.read_bytes())
    return Written(path, "created")
