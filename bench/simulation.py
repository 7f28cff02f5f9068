"""A long run of the simulation: the real writer, agents and projector under faults.

Kafka and OpenSearch are in-memory stand-ins, and the clock is virtual. It has four parts:

    seeds      random traffic under random faults
    approvals  the same for approvals: two deciders at once, forks, cancels, deletions and expiry
    steps      every kind of failure, before and after every step of a commit, a move and an erasure
    bugs       how many seeds it takes to catch each of the planted bugs

To see why a seed fails: ./run bench simulation --only seeds --first SEED --seeds 1 --trace
"""

import sys
import time
from collections import Counter

from bench.common import finish, machine, parser, say
from tests.simulation.approvals import play_desk_seed
from tests.simulation.bugs import APPROVAL_BUGS, BUGS
from tests.simulation.runs import play_seed
from tests.simulation.stories import OPERATIONS, interruptions, perform


def seeds(options, play=play_seed):
    began, seconds, submissions, failed, faults = time.process_time(), 0, 0, 0, Counter()
    for seed in range(options.first, options.first + options.seeds):
        run = play(seed)
        seconds, submissions, failed = seconds + run.seconds, submissions + run.submissions, failed + bool(run.broken)
        faults.update(run.world.faults)
        if options.trace:
            say("\n".join(run.world.trace))
        for promise in run.broken[:3]:
            say(f"seed {seed}, {run.world.shape}, {run.world.faults}: {promise}")
    spent = time.process_time() - began
    say(f"{options.seeds:,} seeds, {submissions:,} submissions and {faults.total():,} faults: {failed} broke a promise")
    say(", ".join(f"{name} {count:,}" for name, count in faults.most_common()))
    say(f"{seconds:,.0f} virtual seconds took {spent:,.0f} s of one core")
    return {"seeds_broken": failed / options.seeds, "virtual_to_real_time": seconds / spent}


def approvals(options):
    return {"approval_seeds_broken": seeds(options, _play_approvals)["seeds_broken"]}


def _play_approvals(seed):
    return play_desk_seed(seed)[0]


def steps(options):
    runs = failed = 0
    for name, operation in OPERATIONS.items():
        _, count = perform(operation)
        for step, trap in interruptions(count, every_kind=True):
            run, _ = perform(operation, step, trap)
            runs, failed = runs + 1, failed + bool(run.broken)
            for promise in run.broken[:3]:
                say(f"{name}, {trap.__name__} at step {step}: {promise}")
        say(f"{name}: {count} steps")
    say(f"{runs:,} interruptions: {failed} broke a promise")
    return {"interruptions_broken": failed / runs}


def bugs(options):
    caught = 0
    plays = dict.fromkeys(BUGS, play_seed) | dict.fromkeys(APPROVAL_BUGS, _play_approvals)
    for bug, play in plays.items():
        with bug():
            tries = next((n + 1 for n in range(options.seeds) if play(options.first + n).broken), None)
        caught += bool(tries)
        say(f"{bug.__name__}: " + (f"caught by try {tries}" if tries else f"not caught by {options.seeds:,} seeds"))
    return {"planted_bugs_caught": caught / len(plays)}


PARTS = {part.__name__: part for part in (seeds, approvals, steps, bugs)}


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    arguments.add_argument("--seeds", type=int, default=2000, help="how many, and the most for each planted bug")
    arguments.add_argument("--first", type=int, default=1000, help="the first seed; the tests take the lowest")
    arguments.add_argument("--trace", action="store_true", help="print every request, fault and log line of the seeds")
    options = arguments.parse_args()
    if options.seeds < 1:
        arguments.error("--seeds must be at least 1")
    say(machine())
    ratios = {}
    for name in options.only:
        ratios |= PARTS[name](options)
    finish(options, ratios)
    sys.exit(1 if any(share for name, share in ratios.items() if name.endswith("_broken")) else 0)


if __name__ == "__main__":
    main()
