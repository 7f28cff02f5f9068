import json
import signal
import socket
import subprocess
import sys
import urllib.request
from contextlib import contextmanager, suppress

import psutil
import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from turnlog.service.local import Addresses, LocalServerError, find_running, free_port, local_servers
from turnlog.service.local.kafka import KafkaCluster

UP = """
import signal, sys
from pathlib import Path
from turnlog.service.local import free_port, local_servers

signal.signal(signal.SIGINT, signal.default_int_handler)
with local_servers(
    Path(sys.argv[1]),
    kafka_port=free_port(),
    opensearch_port=free_port(),
    kafka_properties={"auto.create.topics.enable": True},
):
    print("ready", flush=True)
    sys.stdin.read()
"""


@contextmanager
def up(home):
    """Another process that runs the servers, and its descendants."""
    with subprocess.Popen([sys.executable, "-c", UP, home], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        try:
            assert parent.stdout.readline() == b"ready\n"
            descendants = psutil.Process(parent.pid).children(recursive=True)
            assert [process.name() for process in descendants].count("java") == 2
            yield parent, descendants
        finally:
            parent.kill()


def survivors(processes):
    for _ in range(100):
        processes = psutil.wait_procs(processes, timeout=0.2)[1]
        with suppress(psutil.NoSuchProcess):
            if all(process.status() == psutil.STATUS_ZOMBIE for process in processes):
                return []
    return processes


def opensearch(addresses, path, document=None):
    body = json.dumps(document).encode() if document else None
    request = urllib.request.Request(addresses.opensearch + path, body, {"content-type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
        return json.load(response)


async def test_servers_end_with_their_parent_and_keep_their_data_on_other_ports(tmp_path):
    home = tmp_path / "a private home"
    with up(home) as (parent, descendants):
        before = find_running(home)
        async with AIOKafkaProducer(bootstrap_servers=before.kafka) as producer:
            await producer.send_and_wait("kept", b"record")
        opensearch(before, "/kept/_doc/1", {"text": "document"})
        parent.kill()
        assert survivors(descendants) == []
    assert find_running(home) is None

    with up(home) as (parent, descendants):
        after = find_running(home)
        async with AIOKafkaConsumer("kept", bootstrap_servers=after.kafka, auto_offset_reset="earliest") as consumer:
            batches = await consumer.getmany(timeout_ms=60_000)
        assert [record.value for batch in batches.values() for record in batch] == [b"record"]
        assert opensearch(after, "/kept/_doc/1")["_source"] == {"text": "document"}
        assert [plugin["component"] for plugin in opensearch(after, "/_cat/plugins?format=json")] == ["opensearch-knn"]
        parent.send_signal(signal.SIGINT)
        parent.wait(timeout=90)
        assert survivors(descendants) == []
    assert (home / "kafka" / "node-1" / "data" / ".kafka_cleanshutdown").exists()


@pytest.mark.parametrize("server", ["kafka", "opensearch"])
def test_a_busy_port_is_named_with_the_flag_that_changes_it(tmp_path, server):
    with socket.create_server(("127.0.0.1", 0)) as occupant:
        port = occupant.getsockname()[1]
        ports = {"kafka_port": free_port(), "opensearch_port": free_port(), f"{server}_port": port}
        with (
            pytest.raises(LocalServerError, match=f"Port {port} is in use.*--{server}-port"),
            local_servers(tmp_path, **ports),
        ):
            pass


def test_a_home_serves_one_process_at_a_time(tmp_path):
    neither = {"kafka_port": None, "opensearch_port": None}
    with local_servers(tmp_path, **neither):
        with (
            pytest.raises(LocalServerError, match=f"already running.*process {psutil.Process().pid}"),
            local_servers(tmp_path, **neither),
        ):
            pass
        assert find_running(tmp_path) == Addresses("", "")
    assert find_running(tmp_path) is None


def test_a_server_that_dies_is_reported_with_its_log(tmp_path):
    [node] = KafkaCluster(tmp_path).nodes
    node.start()
    node.check()
    psutil.Process(node.pid).kill()
    with pytest.raises(LocalServerError, match="Kafka was killed by signal 9") as raised:
        node.wait_ready()
    node.stop()
    assert str(node.log) in str(raised.value)
