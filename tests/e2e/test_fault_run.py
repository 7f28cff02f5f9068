import subprocess
import sys

from bench.faults.run import FaultRun
from tests.stack import ROOT

KINDS = [
    ("writer", "kill"),
    ("writer", "freeze"),
    ("projector", "kill"),
    ("agents", "kill"),
    ("indices", "close"),
    ("topic", "make_unwritable"),
    ("owner", "erase"),
]


async def test_a_short_fault_run_loses_repeats_and_shuffles_nothing(stack, tmp_path):
    stack.settings |= {"session_timeout_seconds": 2, "drain_seconds": 2}
    run = FaultRun(stack, tmp_path, seed=1, questions=240, faults=len(KINDS), kinds=KINDS)
    verdict = await run.run()
    assert (verdict.anomalies, verdict.differences) == ([], [])
    assert all(verdict.caught.values()), verdict.caught
    assert run.made == dict.fromkeys(KINDS, 1)
    assert run.catalog.moves["parked"] > 0
    assert run.catalog.overflowed


def test_the_checker_imports_nothing_of_turnlog():
    program = "import sys, bench.faults.approvals_checker; sys.exit('turnlog' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == 0
