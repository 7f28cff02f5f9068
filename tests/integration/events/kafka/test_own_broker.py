"""What needs a broker of its own: credentials, outages, and the bytes on its disk."""

import asyncio
import base64
import json
import subprocess
import time
from contextlib import closing

import pytest
from aiokafka.protocol.api import RequestStruct, Response
from aiokafka.protocol.types import Array, Boolean, Float64, Int16, Int32, Schema, String

from tests.kafka_contract import read, records
from tests.servers import new_prefix
from tests.stack import Stack, until
from turnlog import AsyncClient, Misconfigured, OutcomeUnknown, Unavailable
from turnlog.events.kafka.admin import Admin
from turnlog.events.kafka.cluster import Cluster
from turnlog.events.kafka.interface import RecordBatch
from turnlog.events.kafka.membership import hold_membership
from turnlog.events.kafka.partitions import read_to_end
from turnlog.events.kafka.producer import Transactions
from turnlog.events.kafka.types import KafkaConfig, Partition, TopicSpec
from turnlog.events.tasks import stop_all
from turnlog.service.doctor import examine
from turnlog.service.local import Addresses
from turnlog.service.local.kafka import KafkaCluster

SCRAM = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
# Kafka's own validator for tests, which takes unsigned tokens.
BEARER = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=b;"
LOGIN_SECONDS = 1
PASSWORD = "a-test-password"


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("broker")
    subject = "-subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
    command = f"openssl req -x509 -newkey rsa:2048 -nodes -days 2 -keyout key.pem -out cert.pem {subject}"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    (folder / "both.pem").write_text((folder / "key.pem").read_text() + (folder / "cert.pem").read_text())
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "both.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "cert.pem",
        "listener.name.secure.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.secure.scram-sha-512.sasl.jaas.config": SCRAM,
        "listener.name.tokens.sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.tokens.oauthbearer.sasl.jaas.config": BEARER,
        "listener.name.tokens.oauthbearer.connections.max.reauth.ms": LOGIN_SECONDS * 1000,
        "transactional.id.expiration.ms": 1500,
        "transaction.remove.expired.transaction.cleanup.interval.ms": 200,
        "log.initial.task.delay.ms": 0,
        "log.retention.check.interval.ms": 200,
        "log.cleaner.backoff.ms": 200,
    }
    user = ["--add-scram", f"SCRAM-SHA-512=[name=app,password={PASSWORD}]"]
    with KafkaCluster(
        folder / "kafka",
        properties=properties,
        listeners={"SECURE": "SASL_SSL", "TOKENS": "SASL_PLAINTEXT"},
        format_arguments=user,
    ) as made:
        made.certificates = folder
        yield made


@pytest.fixture
async def own(broker, servers, discard_prefix):
    async with Stack(Addresses(broker.address, servers.opensearch), new_prefix()) as made:
        yield made
    discard_prefix(made.prefix)


async def test_the_roles_run_with_scram_over_tls_and_a_client_certificate(broker, servers, prefix):
    files = {"ca": "cert.pem", "cert": "cert.pem", "key": "key.pem"}
    login = {f"kafka_{kind}_file": broker.certificates / name for kind, name in files.items()}
    login |= {"kafka_sasl_mechanism": "SCRAM-SHA-512", "kafka_username": "app", "kafka_password": PASSWORD}
    async with Stack(Addresses(broker.nodes[0].address_of("SECURE"), servers.opensearch), prefix, **login) as stack:
        await stack.start()
        http = await stack.http(await stack.serve())
        await http.post("/v1/conversations/c1/questions", json={"text": "Hello", "agent": "echo", "wait": True})
        assert [item.response for item in await stack.history("c1")] == ["Hello"]
        assert [each async for each in examine(stack.connection) if each.level == "problem"] == []
        for wrong, error in (({"kafka_password": "wrong"}, Misconfigured), ({"kafka_ca_file": None}, Unavailable)):
            async with AsyncClient(**stack.settings | wrong | {"timeout_seconds": 3}) as client:
                with pytest.raises(error):
                    await client.events("c1")


def with_token(broker, user, seconds_left=3600):
    async def token():
        parts = ({"alg": "none"}, {"sub": user, "exp": time.time() + seconds_left})
        return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)

    address = broker.nodes[0].address_of("TOKENS")
    return KafkaConfig(address, sasl_mechanism="OAUTHBEARER", token_provider=token, timeout=45)


async def test_a_token_logs_in_and_a_commit_after_the_login_has_expired_succeeds(broker):
    config, where, shards = with_token(broker, "app"), Partition("by-token"), set()
    with closing(Cluster(config)) as cluster:
        await Admin(cluster).create(where.topic, TopicSpec(1, 1, {}))
        member = asyncio.create_task(hold_membership(config, "by-token", where.topic, 10, shards.update))
        await until(lambda: shards)
        await stop_all([member])
        holder = await Transactions.open(cluster, "by-token")
        await holder.send({where: records(b"1")})
        # A commit is never resent, so it would fail on a connection that the broker cuts.
        await cluster.poll(where, 0, LOGIN_SECONDS * 1.2)
        await holder.commit()
        assert await read(cluster, where) == [(0, b"1")]


async def test_a_refused_token_is_told_apart_from_an_outage(broker):
    with closing(Cluster(with_token(broker, "app", -3600))) as cluster, pytest.raises(Misconfigured, match="refused"):
        await cluster.metadata([])


class SetQuota(RequestStruct):
    """Kafka's AlterClientQuotas, which aiokafka lacks."""

    API_KEY, API_VERSION = 49, 0
    TEXT = String("utf-8")
    ENTITY = Array(("type", TEXT), ("name", TEXT))
    CHANGES = Array(("key", TEXT), ("value", Float64), ("remove", Boolean))
    SCHEMA = Schema(("entries", Array(("entity", ENTITY), ("changes", CHANGES))), ("validate_only", Boolean))

    class RESPONSE_TYPE(Response):
        API_KEY, API_VERSION = 49, 0
        SCHEMA = Schema(("throttle_time_ms", Int32), ("entries", Array(Int16)))

    def prepare(self, versions):
        return self


async def test_the_pause_that_a_quota_asks_for_is_read_from_the_reply(broker):
    where = Partition("throttled")
    with closing(Cluster(with_token(broker, "greedy"))) as cluster:
        await Admin(cluster).create(where.topic, TopicSpec(1, 1, {}))
        quota = SetQuota([([("user", "greedy")], [("producer_byte_rate", 50_000.0, False)])], False)
        await cluster.anywhere(lambda connection: connection._send(quota))

        async def pause_after_a_write(connection):
            await connection.produce({where: RecordBatch(records(b"x" * 50_000))}, None)
            return connection.throttle

        assert 0 < await until(lambda: cluster.anywhere(pause_after_a_write)) < 20


async def test_the_first_write_after_the_transactional_id_expired_succeeds(own, broker):
    await own.start("writer")
    await own.client.record("c1", "before")
    name = own.store.topics.transactional_id(own.store.shard_of("c1")).encode()

    async def has_expired():
        pages = [
            page
            for n in range(3)
            async for page in read_to_end(own.store.cluster, Partition("__transaction_state", n), 0)
        ]
        return [record for page in pages for record in page.records if name in record.key][-1].value is None

    await until(has_expired)
    assert (await own.client.record("c1", "after")).number == 3


async def test_deleted_text_leaves_the_brokers_disk(own, broker):
    await own.start(agents={"echo": None}, default_agent="echo", live_topics=2, erasure_days=8 / 86400)
    for name in ("c1", "c2", "c3", "c4"):
        await own.client.ask(name, f"quokka {name}")
    await own.produce({"type": "question", "conversation_id": "c1", "text": "quokka", "misspelt": 1})

    def files_with_it():
        command = ["grep", "-rlsa", "-e", "quokka", "-e", "1b2tr", "-e", "cXVva2", "-e", "dW9ra2", str(broker.folder)]
        return subprocess.run(command, capture_output=True, text=True).stdout.split()

    assert files_with_it()
    await own.client.delete_owner("local")
    await until(lambda: not files_with_it(), 120)


async def test_with_the_broker_down_an_append_and_a_shutdown_both_end_and_a_retry_is_safe(own, broker):
    await own.start("writer", "agents", agents={"echo": None})
    async with AsyncClient(**own.settings) as client:
        async with own.running("writer", "projector", timeout_seconds=6):
            await own.client.record("c1", "before")
            await client.events("c1")
            client._backend.settings = client._backend.settings.model_copy(update={"timeout_seconds": 3})
            broker.kill()
            with pytest.raises(OutcomeUnknown, match="safe to retry") as unknown:
                await client.record("c1", "during")
        broker.start()
        await asyncio.to_thread(broker.wait_ready)
    await own.client.record("c1", "during", event_id=unknown.value.event_id)
    await own.client.ask("c1", "after", agent="echo")
    assert len(await own.client.events("c1")) == 5
