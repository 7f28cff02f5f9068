"""Kills, freezes and restarts every role, a broker of three and OpenSearch under load, then checks the history.

Two processes of each role run. Exits 1 unless every count is 0 and every planted fault is caught.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

from bench import common
from bench.common import say
from bench.faults.run import FaultRun
from tests.stack import Stack
from turnlog.service.local import Addresses
from turnlog.service.local.kafka import KafkaCluster
from turnlog.service.local.opensearch import OpenSearchNode

SESSION_SECONDS = 4


async def measure(options, kafka, opensearch, log):
    settings = {"session_timeout_seconds": SESSION_SECONDS, "timeout_seconds": 15, "drain_seconds": 5}
    sizes = {name: getattr(options, name) for name in ("conversations", "questions", "faults")}
    async with Stack(Addresses(kafka.address, opensearch.address), "faults", **settings) as stack:
        servers = {"broker": kafka.nodes, "opensearch": [opensearch]}
        run = FaultRun(stack, options.seed, **sizes, servers=servers, log=log, say=say)
        return run, *await run.run()


def main():
    parser = common.parser(__doc__)
    for name, default in {"seed": 1, "conversations": 200, "questions": 10_000, "faults": 100}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--log", type=Path, default="/dev/null", help="a file for the roles' logs")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(prefix="turnlog-faults-") as home,
        KafkaCluster(Path(home, "kafka"), size=3) as kafka,
        OpenSearchNode(Path(home, "opensearch"), knn=False) as opensearch,
        options.log.open("w") as log,
    ):
        run, found, caught = asyncio.run(measure(options, kafka, opensearch, log))
    questions = sum(len(sent) for name, sent in run.acknowledged.items() if name not in run.deleted)
    say(f"\nSeed {options.seed}, on {common.machine()}")
    say(f"{questions:,} questions, {len(run.deleted)} deletions, {run.revivals} revivals, two rebuilds (one killed)")
    say(
        f"{run.done.total()} faults: "
        + ", ".join(f"{n} {fault} {target}" for (target, fault), n in sorted(run.done.items()))
    )
    say(f"Seconds from a kill until every shard answers and indexes again, with sessions of {SESSION_SECONDS} s:")
    for target, seconds in sorted(run.resumed.items()):
        say(f"  {target}: {common.spread(seconds, 1)}")
    say(f"Planted faults caught: {', '.join(kind for kind in caught if caught[kind])}")
    common.finish(options, {**found, "verify_differences": len(run.differences), "faults": run.done.total()})
    sys.exit(int(bool(found.total() or run.differences or not all(caught.values()))))


if __name__ == "__main__":
    main()
