from bench.faults.run import FaultRun


async def test_a_short_fault_run_loses_repeats_and_shuffles_nothing(stack):
    stack.settings |= {"session_timeout_seconds": 2, "drain_seconds": 2}
    run = FaultRun(stack, seed=1, conversations=12, questions=240, faults=6)
    found, caught = await run.run()
    assert (found.total(), run.differences) == (0, []), found
    assert all(caught.values()), caught
    assert run.revivals > 0
