"""A failure at every step of a commit, a move and an erasure. `./run bench simulation` tries every kind at each."""

import pytest

from tests.simulation.stories import OPERATIONS, interruptions, perform


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_promises_hold_wherever_the_writer_is_interrupted(name):
    operation = OPERATIONS[name]
    calm, steps = perform(operation)
    assert calm.broken == []
    assert operation.is_shown_by(calm.entries)
    for step, trap in interruptions(steps, every_kind=False):
        run, _ = perform(operation, step, trap)
        assert (step, run.world.faults, run.broken) == (step, [trap.__name__], [])
