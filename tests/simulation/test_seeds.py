"""Random traffic under random faults. bench/simulation.py runs more seeds, and says how to trace one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation.runs import play_seed

SEEDS, AT_ONCE = 80, 20
REPLAYED = (0, 1, 2)


@pytest.mark.parametrize("first", range(0, SEEDS, AT_ONCE))
def test_the_promises_hold_under_seeded_faults(first):
    entries = []
    for seed in range(first, first + AT_ONCE):
        run = play_seed(seed)
        assert (seed, run.broken) == (seed, [])
        entries += run.entries
    # Or the thresholds have become too large for these runs to reach the code that they are meant for.
    for field in ("head_version", "spare", "wants_topic"):
        assert any(getattr(entry, field) for entry in entries), field


def test_a_seed_replays_exactly_in_another_process_with_other_hashes():
    code = f"from tests.simulation.runs import play_seed\nfor n in {REPLAYED}: print(play_seed(n).world.fingerprint())"
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    root = Path(__file__).resolve().parents[2]
    other = subprocess.run([sys.executable, "-c", code], env=environment, cwd=root, capture_output=True, text=True)
    here = [play_seed(seed).world.fingerprint() for seed in reversed(REPLAYED)]
    assert other.stdout.split() == here[::-1], other.stderr
    assert len(set(here)) == len(REPLAYED)
