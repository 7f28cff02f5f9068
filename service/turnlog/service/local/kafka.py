"""Apache Kafka in KRaft mode: one node, or a cluster on loopback."""

import base64
import os
import sys
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from turnlog.events.log.brokers import READINESS_PROBE
from turnlog.service.local.conda import QUICK_START, java
from turnlog.service.local.errors import LocalServerError
from turnlog.service.local.maven import maven_jars
from turnlog.service.local.ports import LOOPBACK, free_port, is_listening
from turnlog.service.local.process import Child, Server, stop_together

KAFKA_VERSION = "4.3.2"
_LOG_BINDING = "org.apache.logging.log4j:log4j-slf4j-impl:2.25.4"

_TUNING: Mapping[str, object] = {
    "auto.create.topics.enable": False,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "group.coordinator.append.linger.ms": 0,
    "controller.quorum.append.linger.ms": 1,
    # Every partition maps two index files of this size, and there is a partition for each conversation.
    "log.index.size.max.bytes": 2**20,
    "log.segment.delete.delay.ms": 1000,
    "log.cleaner.dedupe.buffer.size": 8 * 2**20,
    "num.recovery.threads.per.data.dir": 4,
}

# At INFO a broker writes some twenty lines for each new topic.
_LOGGING = """\
appender.out.type=Console
appender.out.name=out
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=%d %p %c{1} %m%n
rootLogger.level=WARN
rootLogger.appenderRef.out.ref=out
logger.lifecycle.name=kafka.server.KafkaRaftServer
logger.lifecycle.level=INFO
"""


def fetch_kafka() -> Path:
    """The folder of the broker's jars."""
    java()
    broker = f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}"
    return maven_jars(f"kafka-{KAFKA_VERSION}", f"Kafka {KAFKA_VERSION}", broker, _LOG_BINDING)


def _properties_text(properties: Mapping[str, object]) -> str:
    def escape(value: object) -> str:
        # Java reads these files as Latin-1, with anything else as escaped UTF-16 units.
        units = (str(value).lower() if isinstance(value, bool) else str(value)).encode("utf-16-be")
        codes = (int.from_bytes(units[at : at + 2]) for at in range(0, len(units), 2))
        return "".join(chr(code) if 32 <= code < 127 and chr(code) != "\\" else f"\\u{code:04x}" for code in codes)

    return "".join(f"{key}={escape(value)}\n" for key, value in properties.items())


class KafkaNode(Server):
    """A broker that is also a controller. `properties` may be changed before the next start."""

    def __init__(self, cluster: "KafkaCluster", number: int, ports: Mapping[str, int]) -> None:
        super().__init__("Kafka" if cluster.size == 1 else f"Kafka node {number}", cluster.folder / f"node-{number}")
        self.number = number
        self.ports = ports
        self.properties: dict[str, object] = {}
        self._cluster = cluster

    @property
    def address(self) -> str:
        return self.address_of("PLAINTEXT")

    def address_of(self, listener: str) -> str:
        return f"{LOOPBACK}:{self.ports[listener]}"

    def start(self) -> None:
        """Launch the process, without waiting for it to be ready."""
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "server.properties").write_text(_properties_text(self.properties))
        (self.folder / "log4j2.properties").write_text(_LOGGING)
        command = [
            str(java()),
            f"-Xmx{self._cluster.heap}",
            "-XX:+ExitOnOutOfMemoryError",
            "-Dlog4j2.configurationFile=log4j2.properties",
            *self._cluster.jvm_options,
            *("-cp", os.pathsep.join([f"{fetch_kafka()}/*", *map(str, self._cluster.plugins)])),
        ]
        # Formatting writes this file last.
        if not (self.folder / "data" / "meta.properties").exists():
            self._format(command)
        self._launch([*command, "kafka.Kafka", "server.properties"])

    def wait_ready(self, timeout: float = 180) -> None:
        """Wait until a topic can be made and a transaction committed, which takes a majority of the cluster."""
        self._wait_until(lambda: is_listening(self.ports["PLAINTEXT"]) and self._passes_probe(), timeout)

    def _format(self, command: Sequence[str]) -> None:
        arguments = ["format", f"--cluster-id={self._cluster.cluster_id()}", "--config", "server.properties"]
        tool = Child(
            [*command, "kafka.tools.StorageTool", *arguments, *self._cluster.format_arguments],
            self.log,
            cwd=self.folder,
        )
        if tool.wait(120) != 0:
            raise LocalServerError(f"{self.name} could not format its data: {tool.complaint()}\nIts log is {self.log}")

    def _passes_probe(self) -> bool:
        command = [sys.executable, "-P", "-m", READINESS_PROBE, self.address, str(self._cluster.replicas)]
        return Child(command, self.folder / "probe.log", cwd=self.folder).wait(30, self.check) == 0


class KafkaCluster:
    """`size` nodes with their data under `folder`. As a context manager it starts them, waits, and stops them.

    Every node has a plain listener, the first on `port`. `listeners` adds more, such as `{"SECURE": "SASL_SSL"}`;
    see `KafkaNode.address_of`. `properties` override the server's, and `format_arguments` go to the storage tool.
    `plugins` are jars, or folders of classes, for the class path.
    """

    def __init__(
        self,
        folder: Path,
        *,
        size: int = 1,
        port: int | None = None,
        properties: Mapping[str, object] | None = None,
        listeners: Mapping[str, str] | None = None,
        format_arguments: Sequence[str] = (),
        plugins: Sequence[Path] = (),
        heap: str = "1g",
        jvm_options: Sequence[str] = QUICK_START,
    ) -> None:
        self.folder = folder.absolute()
        self.size = size
        self.replicas = min(size, 3)
        self.format_arguments = format_arguments
        self.plugins = plugins
        self.heap = heap
        self.jvm_options = jvm_options
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        ports = [{name: free_port() for name in protocols} for _ in range(size)]
        if port is not None:
            ports[0]["PLAINTEXT"] = port
        self.nodes = [KafkaNode(self, number, own) for number, own in enumerate(ports, 1)]
        for node in self.nodes:
            node.properties = {**self._wiring(node, protocols), **_TUNING, **(properties or {})}

    @property
    def address(self) -> str:
        """The bootstrap servers."""
        return ",".join(node.address for node in self.nodes)

    def cluster_id(self) -> str:
        file = self.folder / "cluster-id"
        if not file.exists() or not file.read_text():
            file.write_bytes(base64.urlsafe_b64encode(uuid.uuid4().bytes).rstrip(b"="))
        return file.read_text()

    def start(self) -> None:
        for node in self.nodes:
            node.start()

    def wait_ready(self, timeout: float = 180) -> None:
        for node in self.nodes:
            node.wait_ready(timeout)

    def stop(self) -> None:
        # The last nodes of a cluster have no quorum to take their leave from, and would wait minutes for one.
        stop_together(self.nodes, timeout=30 if self.size == 1 else 3)

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()

    def __enter__(self) -> Self:
        try:
            self.start()
            self.wait_ready()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _wiring(self, node: KafkaNode, protocols: Mapping[str, str]) -> dict[str, object]:
        listeners = {name: f"{name}://{node.address_of(name)}" for name in protocols}
        voters = (f"{peer.number}@{peer.address_of('CONTROLLER')}" for peer in self.nodes)
        in_sync = self.replicas // 2 + 1
        return {
            "process.roles": "broker,controller",
            "node.id": node.number,
            "log.dirs": "data",
            "listeners": ",".join(listeners.values()),
            "advertised.listeners": ",".join(url for name, url in listeners.items() if name != "CONTROLLER"),
            "listener.security.protocol.map": ",".join(f"{name}:{protocol}" for name, protocol in protocols.items()),
            "inter.broker.listener.name": "PLAINTEXT",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(voters),
            "default.replication.factor": self.replicas,
            "min.insync.replicas": in_sync,
            "offsets.topic.replication.factor": self.replicas,
            "offsets.topic.num.partitions": 3,
            "transaction.state.log.replication.factor": self.replicas,
            "transaction.state.log.min.isr": in_sync,
            "transaction.state.log.num.partitions": 3,
        }
