"""Runs import-linter on the contracts in pyproject.toml. `./run check` calls it."""

import sys

from importlinter.cli import lint_imports

import turnlog

# The linter reads the package's spec, which names only the first of its five source roots.
turnlog.__spec__.submodule_search_locations = list(turnlog.__path__)
sys.exit(lint_imports(no_cache=True, no_logo=True))
