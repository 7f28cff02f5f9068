"""What the benchmarks share: their flags, their servers, and how they report."""

import argparse
import itertools
import json
import os
import platform
import statistics
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from aiokafka.partitioner import murmur2

from tests.servers import KAFKA_VARIABLE, OPENSEARCH_VARIABLE
from turnlog.service.local import Addresses, free_port, local_servers
from turnlog.service.logs import configure_logging


def parser(description):
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    made.add_argument("--json", action="store_true", help="end with one line: an object of the ratios")
    default = os.environ.get("TURNLOG_TEST_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data"
    made.add_argument("--data", type=Path, default=default, help="the folder of the public data sets")
    configure_logging("error")
    return made


def data_set(options, name):
    if not (folder := options.data / name).is_dir():
        sys.exit(f"There is no {folder}. Give --data the folder that holds {name}.")
    return folder


@contextmanager
def servers(**options):
    """Fresh ones, as `turnlog up` runs them, unless the tests' variables name some."""
    if all(given := [os.environ.get(name) for name in (KAFKA_VARIABLE, OPENSEARCH_VARIABLE)]):
        yield Addresses(*given)
        return
    ports = {"kafka_port": free_port(), "opensearch_port": free_port()}
    with (
        tempfile.TemporaryDirectory(prefix="turnlog-bench-") as home,
        local_servers(Path(home), jvm_options=(), **ports, **options) as local,
    ):
        yield local


def machine():
    return f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}"


def say(line=""):
    print(line, flush=True)


def spread(values, digits=0):
    """The median, with the least and the most."""
    return f"{statistics.median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def percentile(values, share):
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]


def finish(options, ratios):
    rounded = {name: round(value, 3) for name, value in ratios.items()}
    say(json.dumps(rounded) if options.json else "\n".join(["", *(f"{k}: {v}" for k, v in rounded.items())]))


def shard_of(name, shards=2):
    """As Java's default partitioner has it, which is the protocol's rule."""
    return (murmur2(name.encode()) & 0x7FFFFFFF) % shards


def name_on_shard(stem, shard, shards=2):
    return next(name for number in itertools.count() if shard_of(name := f"{stem}-{number}", shards) == shard)
