"""The real servers that tests run on, and other programs that tests fetch."""

import functools
import http.client
import os
import secrets
import tempfile
import threading
from contextlib import ExitStack, closing, contextmanager
from multiprocessing.connection import Client, Listener
from pathlib import Path
from urllib.parse import urlsplit

from turnlog.service.local import Addresses, free_port, local_servers
from turnlog.service.local.conda import conda_environment
from turnlog.service.local.kafka import KAFKA_VERSION
from turnlog.service.local.opensearch import OPENSEARCH_VERSION

KAFKA_VARIABLE = "TURNLOG_TEST_KAFKA"
OPENSEARCH_VARIABLE = "TURNLOG_TEST_OPENSEARCH"
_KEEPER_VARIABLE = "TURNLOG_TEST_KEEPER"


def conda_program(*specs):
    """The cached conda-forge environment with these packages, such as `llama.cpp=7000`. Programs are in its `bin`."""
    return conda_environment(*specs)


def new_prefix():
    """All are equally long, so that none starts with another."""
    return f"t-{secrets.token_hex(5)}"


@functools.cache
def _admin(address):
    from confluent_kafka.admin import AdminClient

    return AdminClient({"bootstrap.servers": address, "log_level": 0})


def remove_prefix(servers, prefix):
    """Delete every topic and index whose name starts with the prefix."""
    assert prefix, "an empty prefix would match everything"
    admin = _admin(servers.kafka)
    if topics := [name for name in admin.list_topics(timeout=60).topics if name.startswith(prefix)]:
        for deletion in admin.delete_topics(topics, request_timeout=60).values():
            deletion.exception()  # Wait. A topic that has gone meanwhile is no failure.
    with closing(http.client.HTTPConnection(urlsplit(servers.opensearch).netloc, timeout=60)) as connection:
        connection.request("DELETE", f"/{prefix}*?expand_wildcards=all")
        connection.getresponse().read()


def _docker_answers():
    import docker

    try:
        with closing(docker.from_env(timeout=5)) as client:
            return client.ping()
    except (docker.errors.DockerException, OSError):
        return False


def _start_container(stack, image, port, environment, ready):
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    container = DockerContainer(image).with_bind_ports(port, ("127.0.0.1", port)).with_envs(**environment)
    stack.enter_context(container.waiting_for(LogMessageWaitStrategy(ready).with_startup_timeout(180)))


def _kafka_container(stack):
    port = free_port()
    environment = {
        "KAFKA_NODE_ID": "1",
        "KAFKA_PROCESS_ROLES": "broker,controller",
        "KAFKA_LISTENERS": f"PLAINTEXT://:{port},CONTROLLER://:9093",
        "KAFKA_ADVERTISED_LISTENERS": f"PLAINTEXT://127.0.0.1:{port}",
        "KAFKA_LISTENER_SECURITY_PROTOCOL_MAP": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "KAFKA_CONTROLLER_LISTENER_NAMES": "CONTROLLER",
        "KAFKA_CONTROLLER_QUORUM_VOTERS": "1@localhost:9093",
        "KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR": "1",
        "KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR": "1",
        "KAFKA_TRANSACTION_STATE_LOG_MIN_ISR": "1",
        "KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS": "0",
        "KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS": "1000",
        "KAFKA_AUTO_CREATE_TOPICS_ENABLE": "true",
    }
    _start_container(stack, f"apache/kafka:{KAFKA_VERSION}", port, environment, "Kafka Server started")
    return f"127.0.0.1:{port}"


def _opensearch_container(stack):
    port = free_port()
    environment = {
        "discovery.type": "single-node",
        "http.port": str(port),
        "cluster.routing.allocation.disk.threshold_enabled": "false",
        "DISABLE_INSTALL_DEMO_CONFIG": "true",
        "DISABLE_SECURITY_PLUGIN": "true",
    }
    image = f"opensearchproject/opensearch:{OPENSEARCH_VERSION}"
    _start_container(stack, image, port, environment, "indices into cluster_state")
    return f"http://127.0.0.1:{port}"


@contextmanager
def any_servers():
    """Those named in the environment; for the rest containers if Docker answers, and else local processes.

    Brokers started here create topics on demand, which is Kafka's default and the harder case for turnlog.
    """
    kafka, opensearch = os.environ.get(KAFKA_VARIABLE), os.environ.get(OPENSEARCH_VARIABLE)
    with ExitStack() as stack:
        if kafka and opensearch:
            yield Addresses(kafka, opensearch)
        elif _docker_answers():
            yield Addresses(kafka or _kafka_container(stack), opensearch or _opensearch_container(stack))
        else:
            with (
                tempfile.TemporaryDirectory(prefix="turnlog-tests-") as home,
                local_servers(
                    Path(home),
                    kafka_port=None if kafka else free_port(),
                    opensearch_port=None if opensearch else free_port(),
                    kafka_properties={"auto.create.topics.enable": True},
                ) as local,
            ):
                yield Addresses(kafka or local.kafka, opensearch or local.opensearch)


class Keeper:
    """Lives in pytest's first process, and starts one set of servers for all workers when the first asks."""

    def __init__(self):
        self._stack = ExitStack()
        self._listener = self._stack.enter_context(Listener(family="AF_UNIX"))
        os.environ[_KEEPER_VARIABLE] = self._listener.address
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self):
        self._stack.close()

    def _serve(self):
        answer = None
        while True:
            try:
                with self._listener.accept() as connection:
                    answer = answer or self._start()
                    connection.send(answer)
            except BrokenPipeError:
                continue
            except OSError:
                return

    def _start(self):
        try:
            return self._stack.enter_context(any_servers())
        except Exception as error:
            return f"The test servers did not start: {error}"


@functools.cache
def ask_keeper():
    """The addresses, or why there are none."""
    with Client(os.environ[_KEEPER_VARIABLE]) as connection:
        return connection.recv() if connection.poll(3600) else "The test servers did not start within an hour."
