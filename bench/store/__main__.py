"""The store's speed, on the dialogues of the Schema-Guided Dialogue data set. docs/performance.md has the method."""

from pathlib import Path

from bench import common
from bench.common import say
from bench.store import against_peers, at_scale
from bench.store.chart import chart
from bench.store.rig import SETTINGS, Rig
from tests.servers import new_prefix, remove_prefix
from tests.stack import Stack
from turnlog.service.cli.command import run_loop

PARTS = {
    "rebuild": against_peers.rebuilding,
    "appends": against_peers.appends,
    "turns": against_peers.turns,
    "long": at_scale.long_conversations,
    "many": at_scale.many_conversations,
    "slow": at_scale.slow_agents,
    "other": at_scale.other_figures,
}


async def measure(options, servers, prefix):
    async with Stack(servers, prefix, **SETTINGS) as stack:
        rig = Rig(stack, common.data_set(options, "sgd"), options.rounds)
        await rig.start()
        for name in options.only or PARTS:
            await PARTS[name](rig, servers)
        return rig.ratios


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="write an SVG of the ratios here")
    options, prefix = parser.parse_args(), new_prefix()
    say(f"On {common.machine()}. Figures are medians, with the least and the most.")
    say("PostgreSQL and OpenSearch flush each write to disk. The one Kafka broker leaves that to the operating system.")
    with common.servers() as servers:
        try:
            ratios = run_loop(measure(options, servers, prefix))
        finally:
            if not hasattr(servers, "nodes"):
                remove_prefix(servers, prefix)
    if options.chart:
        options.chart.write_text(chart(ratios))
    common.finish(options, ratios)


if __name__ == "__main__":
    main()
