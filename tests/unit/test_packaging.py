import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKED = PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"]
REQUIREMENTS = set(PYPROJECT["project"]["dependencies"]).union(*PYPROJECT["project"]["optional-dependencies"].values())


def normal(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def imported_packages():
    for file in (file for folder in PACKED for file in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_package_that_the_code_imports_is_declared():
    declared = {normal(re.match(r"[\w.-]+", each)[0]) for each in REQUIREMENTS}
    providers = packages_distributions()
    foreign = set(imported_packages()) - sys.stdlib_module_names - {"turnlog"}
    assert {name for name in foreign if not declared & set(map(normal, providers.get(name, ())))} == set()


def test_every_requirement_has_one_bound_for_the_lowest_versions_to_take():
    plain = re.compile(r"turnlog\[.*\]|[\w.-]+(\[.*\])?[>=]=[\d.]+(,<[\d.]+)?")
    assert [each for each in REQUIREMENTS if not plain.fullmatch(each)] == []


def test_only_events_reaches_the_driver_through_the_store():
    """The linter for imports cannot see attributes."""
    outside = [file for root in ("projector", "agents", "service") for file in (ROOT / root).rglob("*.py")]
    reach = re.compile(r"store\.(cluster|admin|sender|topics|partitions)\b")
    assert [file.name for file in outside if reach.search(file.read_text("utf-8"))] == []


def test_the_image_is_built_from_all_that_the_wheel_packs():
    let_in = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    assert {folder.partition("/")[0] for folder in PACKED} <= let_in
