"""Real Kafka and OpenSearch as child processes on loopback, fetched on first use. See docs/local-servers.md."""

from turnlog.service.local.errors import LocalServerError
from turnlog.service.local.home import Addresses, find_running
from turnlog.service.local.ports import free_port
from turnlog.service.local.servers import RunningServers, local_servers

__all__ = ["Addresses", "LocalServerError", "RunningServers", "find_running", "free_port", "local_servers"]
