"""One OpenSearch node."""

import http.client
import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Self

from turnlog.service.local.conda import QUICK_START, conda_environment, java
from turnlog.service.local.errors import LocalServerError
from turnlog.service.local.maven import maven_zip
from turnlog.service.local.ports import LOOPBACK, free_port
from turnlog.service.local.process import Server
from turnlog.service.local.progress import say

OPENSEARCH_VERSION = "3.5.0"

_SETTINGS: Mapping[str, object] = {
    "cluster.name": "turnlog-local",
    "node.name": "local",
    "discovery.type": "single-node",
    "network.host": LOOPBACK,
    "transport.port": 0,
    # The marks are shares of the disk: they would block writes on a large one that has many gigabytes left.
    "cluster.routing.allocation.disk.threshold_enabled": False,
}

_JVM_OPTIONS = (
    "-XX:+ExitOnOutOfMemoryError",
    "-XX:+UseG1GC",
    "--add-modules=jdk.incubator.vector",
    "-Djava.awt.headless=true",
    "-Djava.locale.providers=SPI,CLDR",
    "-Dfile.encoding=UTF-8",
    "-Dio.netty.noUnsafe=true",
    "-Dio.netty.noKeySetOptimization=true",
    "-Dio.netty.recycler.maxCapacityPerThread=0",
    "-Dio.netty.allocator.numDirectArenas=0",
    "-Dlog4j.shutdownHookEnabled=false",
    "-Dlog4j2.disable.jmx=true",
    "-Dorg.apache.lucene.store.MMapDirectory.sharedArenaMaxPermits=1",
    "-Dopensearch.distribution.type=tar",
    "-Dopensearch.bundled_jdk=false",
)

# OpenSearch asks through JNA whether it is root, and carries on without JNA's native part. Another user could
# not reach a home or cache in root's private folders, and we do not loosen those. docs/local-servers.md has the cost.
_AS_ROOT = ("-Djna.nosys=true", "-Djna.nounpack=true")

_LOGGING = """\
appender.out.type=Console
appender.out.name=out
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=%d %p %c{1} %m%n
rootLogger.level=info
rootLogger.appenderRef.out.ref=out
logger.natives.name=org.opensearch.bootstrap.Natives
logger.natives.level=error
"""

_PLUGIN_FAILURE = re.compile(r"(Exception|Error).*knn|\sat org\.opensearch\.knn", re.IGNORECASE)


def fetch_opensearch(version: str = OPENSEARCH_VERSION) -> Path:
    """The folder of the distribution."""
    java()
    environment = conda_environment(f"opensearch={version}", title=f"OpenSearch {version}", dependencies=False)
    return environment / "libexec" / "opensearch"


class OpenSearchNode(Server):
    """A single-node cluster with its data under `folder`. As a context manager it starts, waits, and stops.

    `knn` asks for the k-NN plugin, and turns False if that cannot be had. `settings` override the server's.
    """

    def __init__(
        self,
        folder: Path,
        *,
        port: int | None = None,
        version: str = OPENSEARCH_VERSION,
        knn: bool = True,
        settings: Mapping[str, object] | None = None,
        heap: str = "1g",
        jvm_options: Sequence[str] = QUICK_START,
    ) -> None:
        super().__init__("OpenSearch", folder)
        self.port = free_port() if port is None else port
        self.version = version
        self.knn = knn
        self.settings = {**_SETTINGS, "http.port": self.port, **(settings or {})}
        self.heap = heap
        self.jvm_options = jvm_options

    @property
    def address(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    def fetch(self) -> tuple[Path, Path | None]:
        """The folders of the distribution and of the k-NN plugin."""
        distribution = fetch_opensearch(self.version)
        if self.knn:
            artifact = f"org.opensearch.plugin:opensearch-knn:{self.version}.0"
            try:
                return distribution, maven_zip(f"opensearch-knn-{self.version}", "the k-NN plugin", artifact)
            except LocalServerError as error:
                self._go_without_knn(error)
        return distribution, None

    def start(self) -> None:
        """Launch the process, without waiting for it to be ready."""
        distribution, plugin = self.fetch()
        if not self.running:
            self._lay_out(distribution, plugin)
        agent = distribution / "agent" / "opensearch-agent.jar"
        self._launch(
            [
                java(),
                f"-Xmx{self.heap}",
                *_JVM_OPTIONS,
                # The sandbox is an agent from version 3, and Java's security manager before.
                f"-javaagent:{agent}" if agent.exists() else "-Djava.security.manager=allow",
                *(_AS_ROOT if os.geteuid() == 0 else ()),
                f"-Djava.io.tmpdir={self.folder / 'tmp'}",
                f"-Dopensearch.path.home={self.folder}",
                f"-Dopensearch.path.conf={self.folder / 'config'}",
                *self.jvm_options,
                *("-cp", f"{distribution}/lib/*"),
                "org.opensearch.bootstrap.OpenSearch",
            ]
        )

    def wait_ready(self, timeout: float = 180) -> None:
        """Wait until every index can be read and written."""
        try:
            self._wait_until(self._is_healthy, timeout)
        except LocalServerError as error:
            if self.running or not self.knn or not _PLUGIN_FAILURE.search(self._started().output()):
                raise
            self._go_without_knn(error)
            self.start()
            self._wait_until(self._is_healthy, timeout)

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

    def _go_without_knn(self, cause: LocalServerError) -> None:
        self.knn = False
        say(f"OpenSearch starts without its k-NN plugin, so vector search is not available. {cause}")

    def _lay_out(self, distribution: Path, plugin: Path | None) -> None:
        """Make the node's folder an OpenSearch home, so that nothing is ever written to the shared distribution."""
        for name in ("plugins", "tmp"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        for name in ("config", "plugins", "tmp"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        for name in ("lib", "modules"):
            (self.folder / name).unlink(missing_ok=True)
            (self.folder / name).symlink_to(distribution / name)
        if plugin:
            shutil.copytree(plugin, self.folder / "plugins" / "opensearch-knn")
        (self.folder / "config" / "opensearch.yml").write_text(json.dumps(self.settings, indent=2))
        (self.folder / "config" / "log4j2.properties").write_text(_LOGGING)

    def _is_healthy(self) -> bool:
        # Not urllib, which would send this through a proxy named in the environment.
        with closing(http.client.HTTPConnection(LOOPBACK, self.port, timeout=5)) as connection:
            try:
                connection.request("GET", "/_cluster/health?wait_for_events=languid&timeout=1s")
                response = connection.getresponse()
                health = json.load(response)
            except (OSError, http.client.HTTPException, ValueError):
                return False
        return response.status == 200 and health["status"] != "red"
