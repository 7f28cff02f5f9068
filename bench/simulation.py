"""A long run of the simulation: the real writer, agents and projector under seeded faults.

Kafka and OpenSearch are in-memory stand-ins, and the clock is virtual. To see why a seed fails:

    ./run bench simulation --first SEED --seeds 1 --trace
"""

import sys
import time
from collections import Counter

from bench.common import finish, machine, parser, say
from tests.simulation.runs import play_seed


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=5000, help="how many runs")
    arguments.add_argument("--first", type=int, default=1000, help="the first seed; the tests take the lowest")
    arguments.add_argument("--trace", action="store_true", help="print every request, fault and log line")
    options = arguments.parse_args()
    began, seconds, submissions, failed, faults = time.process_time(), 0, 0, 0, Counter()
    for seed in range(options.first, options.first + options.seeds):
        run = play_seed(seed)
        seconds, submissions, failed = seconds + run.seconds, submissions + run.submissions, failed + bool(run.broken)
        faults.update(run.world.faults)
        if options.trace:
            say("\n".join(run.world.trace))
        for promise in run.broken[:3]:
            say(f"seed {seed}, {run.world.shape}, {run.world.faults}: {promise}")
    spent = time.process_time() - began
    say(f"{options.seeds:,} seeds, {submissions:,} submissions and {faults.total():,} faults: {failed} broke a promise")
    say(", ".join(f"{name} {count:,}" for name, count in faults.most_common()))
    say(f"{seconds:,.0f} virtual seconds took {spent:,.0f} s of one core; {machine()}")
    finish(options, {"seeds_broken": failed / options.seeds, "virtual_to_real_time": seconds / spent})
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
