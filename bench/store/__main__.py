"""The store's speed, on the dialogues of the Schema-Guided Dialogue data set. docs/performance.md has the method."""

import os
import time
from pathlib import Path

from bench import common
from bench.common import say
from bench.store import against_peers, length, openai_door, others, owners, size, traffic
from bench.store.chart import chart
from bench.store.loud_owner import HABITS
from bench.store.rig import Run
from tests.servers import new_prefix, remove_prefix
from turnlog.service.cli.command import run_loop

PARTS = {
    "traffic": traffic.headline,
    "http": traffic.over_http,
    "openai": openai_door.beside_v1,
    "steady": traffic.steady_rate,
    "appends": against_peers.appends,
    "turns": against_peers.turns,
    "single": against_peers.single_turns,
    "rebuild": against_peers.rebuilding,
    "long": length.long_conversations,
    "many": size.many_conversations,
    "slow": others.slow_agents,
    "owners": owners.quiet_beside_loud,
    # It restarts the broker, which is then slow for a while. That would flatter whatever was compared with it.
    "other": others.other_figures,
    "million": size.a_million,
}
USUAL_PARTS = [name for name in PARTS if name != "million"]
# Each flag's default, its default with --tiny, and its help.
SIZES = {
    "rounds": (3, 1, "of each measure that takes turns with another"),
    "dialogues": (None, 48, "how many of them to use; by default, all"),
    "live_topics": (2000, 80, "the main store's topic budget"),
    "seconds": (20, 2, "how long a steady load lasts"),
    "turns": (20_000, 200, "the long conversation's length"),
    "few": (10_000, 100, "conversations in the small store; `many` has ten times as many"),
    "stored": (1_000_000, 2000, "conversations in the large store of `million`"),
}


def read_options():
    parser = common.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, help="by default, all but million")
    parser.add_argument("--tiny", action="store_true", help="only to see that it runs: the figures mean nothing")
    for name, (usual, _, text) in SIZES.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, default=usual, help=text)
    parser.add_argument("--habits", nargs="+", choices=HABITS, help="of the loud owner; by default, all at once")
    parser.add_argument("--chart", type=Path, help="write an SVG of the ratios on real traffic here")
    parser.add_argument("--log", type=Path, default=os.devnull, help="a file for the roles' logs")
    if parser.parse_args().tiny:
        parser.set_defaults(**{name: tiny for name, (_, tiny, _) in SIZES.items()})
    return parser.parse_args()


async def measure(run):
    async with run.exit:
        for name in run.options.only or USUAL_PARTS:
            began, known = time.monotonic(), set(run.ratios)
            await PARTS[name](run)
            found = "".join(f", {key} {value:.3g}" for key, value in run.ratios.items() if key not in known)
            say(f"[{name}] took {time.monotonic() - began:.0f} s{found}\n")


def main():
    options, prefix = read_options(), new_prefix()
    say(f"On {common.machine()}. Figures are medians, with the least and the most.")
    say("PostgreSQL and OpenSearch flush each write to disk. The one Kafka broker leaves that to the operating system.")
    with common.servers() as servers, options.log.open("w") as log:
        run = Run(options, servers, prefix, log)
        try:
            run_loop(measure(run))
        finally:
            if not hasattr(servers, "nodes"):
                remove_prefix(servers, prefix)
    if options.chart:
        options.chart.write_text(chart(run.ratios))
    common.finish(options, run.ratios)


if __name__ == "__main__":
    main()
