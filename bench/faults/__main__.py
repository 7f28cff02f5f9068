"""Real traffic under seeded faults of every role, the servers and the network, and then a check of the history.

Two processes of each role run, against three brokers and OpenSearch, each on a test host of its own where this
process may make them. Exits 1 unless every count is 0 and every planted fault is caught.
"""

import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from bench import common
from bench.common import say
from bench.faults import approvals_checker, checker, hosts
from bench.faults.cluster import running_servers
from bench.faults.nemesis import KINDS, PARTITIONS
from bench.faults.run import FaultRun
from tests.stack import Stack
from turnlog.service.cli.command import run_loop
from turnlog.service.local.kafka import fetch_kafka
from turnlog.service.local.opensearch import fetch_opensearch

SESSION_SECONDS = 4
SETTINGS = {"session_timeout_seconds": SESSION_SECONDS, "timeout_seconds": 15, "drain_seconds": 2}


def read_options():
    parser = common.parser(__doc__)
    for name, default in {"seed": 1, "questions": 100_000, "faults": 300}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    words = sorted({word for kind in KINDS for word in kind})
    parser.add_argument("--without", nargs="+", default=[], choices=words, help="targets or actions to leave out")
    parser.add_argument("--folder", type=Path, help="keep the logs and the servers' data here, even if all is well")
    return parser.parse_args()


async def measure(options, folder, new_host):
    kinds = [kind for kind in KINDS if not set(kind) & set(options.without)]
    sizes = {"seed": options.seed, "questions": options.questions, "faults": options.faults, "kinds": kinds}
    async with (
        running_servers(folder, new_host) as (addresses, servers),
        Stack(addresses, "faults", **SETTINGS) as stack,
    ):
        run = FaultRun(stack, folder, **sizes, servers=servers, new_host=new_host, say=say)
        return run, await run.run()


def report(options, run, verdict):
    ledger = run.traffic.ledger
    say(f"\nSeed {options.seed}, on {common.machine()}")
    say(
        f"{ledger.asked:,} questions in {len(ledger.questions):,} conversations, {ledger.forks:,} of them forks and "
        f"{len(ledger.deleted):,} deleted; two rebuilds, one of them killed"
    )
    cases, writes = run.approvals.cases, approvals_checker.read_writes(run.approvals.record)
    ended = Counter(how for case in cases for _, how in case.acknowledged)
    say(f"{len(cases):,} approvals and copies of them, {dict(ended)}; {sum(map(len, writes.values())):,} writes")
    moves = ", ".join(f"{count:,} {move}" for move, count in run.catalog.moves.items())
    say(f"{len(run.catalog.overflowed):,} overflowed to the archive; {moves}")
    made = ", ".join(f"{count} {action} {target}" for (target, action), count in sorted(run.made.items()))
    say(f"{run.made.total()} faults: {made}")
    say(f"Seconds from a lone kill until every shard answers and indexes again, with sessions of {SESSION_SECONDS} s:")
    for target, seconds in sorted(run.nemesis.recoveries.items()):
        say(f"  {target}: {common.spread(seconds, 1)}")
    for fault, is_caught in verdict.caught.items():
        say(f"Planted {fault}: {'caught' if is_caught else 'MISSED'}")
    for finding in (*verdict.anomalies[:20], *verdict.differences[:20]):
        say(finding)


def main():
    options = read_options()
    folder = options.folder or Path(tempfile.mkdtemp(prefix="turnlog-faults-"))
    if folder.exists() and any(folder.iterdir()):
        sys.exit(f"{folder} is not empty.")
    folder.mkdir(parents=True, exist_ok=True)
    say(f"The timeline, the logs and the servers' data are in {folder}, and stay there if the run fails.")
    # Before the test hosts are made, as they reach nothing but each other.
    fetch_kafka()
    fetch_opensearch()
    if reason := hosts.why_no_hosts():
        say(f"Network partitions are left out: {reason}.")
        options.without += PARTITIONS
    run, verdict = run_loop(measure(options, folder, hosts.ThisHost if reason else hosts.Network().new_host))
    report(options, run, verdict)
    if verdict.is_clean and not options.folder:
        shutil.rmtree(folder)
    found = Counter(anomaly.kind for anomaly in verdict.anomalies)
    kinds = (*checker.KINDS, *approvals_checker.KINDS)
    counts = {kind: found[kind] for kind in kinds} | {"verify_differences": len(verdict.differences)}
    common.finish(options, counts | {"faults": run.made.total(), "questions": run.traffic.ledger.asked})
    sys.exit(0 if verdict.is_clean else 1)


if __name__ == "__main__":
    main()
