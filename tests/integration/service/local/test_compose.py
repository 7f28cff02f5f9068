import json
import subprocess
from pathlib import Path

from tests.servers import conda_program
from turnlog.service.local.kafka import KAFKA_VERSION
from turnlog.service.local.opensearch import OPENSEARCH_VERSION


def test_the_compose_file_is_valid_and_stays_on_loopback():
    compose = conda_program("docker-compose=5.5.1") / "bin" / "docker-compose"
    command = [compose, "--file", Path(__file__).parents[4] / "compose.yaml", "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command, timeout=60))["services"]

    assert {"writer", "projector", "agents", "api"} < services.keys()
    assert all("healthcheck" in service for service in services.values())
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert services["kafka"]["image"].endswith(f":{KAFKA_VERSION}")
    assert services["opensearch"]["image"].endswith(f":{OPENSEARCH_VERSION}")
    for role in ("writer", "projector", "agents", "api"):
        service = services[role]
        assert [each["target"] for each in service["volumes"] if each["read_only"]] == [service["working_dir"]]
        assert "TURNLOG_MODEL_URL" in service["environment"]
        assert "host.docker.internal" in str(service["extra_hosts"])
