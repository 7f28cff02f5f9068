"""A real broker with an authorizer, token sign-in and a topic policy. The OAuth server is a fake on loopback."""

import asyncio
import base64
import io
import json
import re
import subprocess
import time
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)

from tests.servers import new_prefix
from tests.stack import ROOT, Stack, until
from turnlog import Misconfigured
from turnlog.events.kafka.cluster import Cluster
from turnlog.events.kafka.producer import Sender
from turnlog.events.kafka.types import Outgoing, Partition
from turnlog.events.log.diagnosis import examine_cluster
from turnlog.events.log.install import NoRoom
from turnlog.events.log.layout import DEFAULT_SHARDS
from turnlog.events.log.topics import shard_of
from turnlog.service.app.status import Monitor
from turnlog.service.doctor import examine
from turnlog.service.local import Addresses
from turnlog.service.local.conda import java
from turnlog.service.local.kafka import KafkaCluster, fetch_kafka
from turnlog.service.servers import kafka_config, layout_of
from turnlog.service.transfer.exporter import export

# Kafka's own validator for tests, which takes unsigned tokens.
BEARER = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=b;"
ROLES = ("writer", "projector", "agents", "api")
RESOURCES = {
    "topic": ResourceType.TOPIC,
    "group": ResourceType.GROUP,
    "transactional id": ResourceType.TRANSACTIONAL_ID,
}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("managed")
    source = Path(__file__).with_name("ProviderPolicy.java")
    compiler = [java().with_name("javac"), "-proc:none", "-cp", f"{fetch_kafka()}/*", "-d", folder / "classes", source]
    subprocess.run(compiler, check=True, timeout=120)
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "create.topic.policy.class.name": "ProviderPolicy",
        "alter.config.policy.class.name": "ProviderPolicy",
        "listener.name.tokens.sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.tokens.oauthbearer.sasl.jaas.config": BEARER,
    }
    options = {"listeners": {"TOKENS": "SASL_PLAINTEXT"}, "plugins": [folder / "classes"]}
    with KafkaCluster(folder / "kafka", properties=properties, **options) as made:
        yield made


@pytest.fixture(scope="module")
async def token_url():
    async def grant(request):
        client = base64.b64decode(request.headers["Authorization"].split()[1]).decode().partition(":")[0]
        parts = ({"alg": "none"}, {"sub": client, "iat": int(time.time()) - 60, "exp": int(time.time()) + 3600})
        encoded = [base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts]
        return web.json_response({"access_token": ".".join([*encoded, ""]), "expires_in": 3600})

    (app := web.Application()).add_routes([web.post("/token", grant)])
    async with TestServer(app) as server:
        yield str(server.make_url("/token"))


def documented_acls(rows_of, prefix):
    """The bindings that docs/operations.md gives these principals, as (resource, name, pattern, operation)."""
    table = (ROOT / "docs/operations.md").read_text().partition("| Principal |")[2].partition("\n\n")[0]
    for row in table.splitlines()[2:]:
        who, operations, resource, literal, prefixed = (cell.strip() for cell in row.strip("|").split("|"))
        if set(who.replace("every role", ", ".join(ROLES)).split(", ")) & set(rows_of):
            for names, pattern in ((literal, ResourcePatternType.LITERAL), (prefixed, ResourcePatternType.PREFIXED)):
                for name in re.findall(r"`turnlog(\..*?)`", names):
                    for operation in operations.replace("Configs", "_configs").upper().split(", "):
                        yield RESOURCES[resource], prefix + name, pattern, AclOperation[operation]


@pytest.fixture
def provider(broker, servers, token_url, discard_prefix):
    @asynccontextmanager
    async def store_at(kind, **settings):
        """`.of(*rows)` is the same store, signed in as a principal who has just those rows of the table."""
        prefix, admin = f"{kind}-{new_prefix()}", AdminClient({"bootstrap.servers": broker.address, "log_level": 0})

        async def of(*rows, without=()):
            user, allow = "-".join([prefix, *rows]), AclPermissionType.ALLOW
            acls = [each for each in set(documented_acls(rows, prefix)) if not each[1].endswith(without)]
            bindings = [AclBinding(*each[:3], f"User:{user}", "*", each[3], allow) for each in acls]
            for creation in admin.create_acls(bindings).values():
                await asyncio.to_thread(creation.result)
            # The broker applies its metadata in order, so it knows the ACLs once it lists a topic made after them.
            marker = f"{prefix}-marker-{'-'.join(rows)}"
            admin.create_topics([NewTopic(marker, 1, 1)])[marker].result()
            await until(lambda: marker in admin.list_topics(timeout=30).topics)
            login = {"kafka_oauth_url": token_url, "kafka_oauth_client_id": user, "kafka_oauth_client_secret": "s"}
            addresses = Addresses(broker.nodes[0].address_of("TOKENS"), servers.opensearch)
            return await made.exit.enter_async_context(Stack(addresses, prefix, **settings | login))

        async with Stack(Addresses(broker.address, servers.opensearch), prefix, **settings) as made:
            made.of = of
            yield made
        discard_prefix(prefix)

    return store_at


async def findings(stack):
    settings = stack.connection.settings
    return [each async for each in examine_cluster(kafka_config(settings), layout_of(settings))]


async def ask_as_an_outsider(stack, conversation_id, text):
    """With only the topics that docs/protocol.md gives a stock client. Gives the answer's record, as text."""
    inbox, answers, receipts = (f"{stack.prefix}.{name}" for name in ("inbox", "answers", "receipts"))
    question = json.dumps({"type": "question", "conversation_id": conversation_id, "text": text}).encode()
    shard = shard_of(conversation_id, DEFAULT_SHARDS)
    with closing(Cluster(kafka_config(stack.connection.settings))) as cluster, closing(Sender(cluster)) as sender:
        await cluster.fetch(Partition(receipts, shard), 0)
        (end,) = await cluster.ends([Partition(answers, shard)])
        await sender.send(Partition(inbox, shard), Outgoing(conversation_id.encode(), question))

        async def answered():
            return (await cluster.fetch(Partition(answers, shard), end)).records

        return str(await until(answered))


async def streaming(question, history):
    yield f"{len(history)} "
    yield question.text


async def test_every_role_works_with_just_its_documented_acls_under_a_policy_like_confluents(provider, capfd):
    async with provider("floors", live_topics=2, default_agent="counting") as store:
        writer, projector, agents, api = [await store.of(role) for role in ROLES]
        client = await store.of("client")
        # It may not make the topics, so it waits for the writer.
        waiting = asyncio.create_task(projector.start("projector"))
        await until(lambda: "AUTHORIZATION" in "".join(capfd.readouterr()))
        await writer.start("writer")
        await waiting
        await client.connection.open()
        capfd.readouterr()
        await agents.start("agents", agents={"counting": streaming})
        http = await api.http(await api.serve(), await client.key("local"))
        names = [f"c{n}" for n in range(6)]
        for turn in range(2):
            for name in names:
                assert (await client.client.ask(name, "Hello")).response == f"{turn} Hello"
        reply = await http.post("/v1/conversations/c0/questions", json={"text": "Again", "wait": True})
        assert "2 Again" in reply.text
        assert (await http.get("/readyz")).status_code == 200
        await client.client.fork("c0", "fork")
        await client.client.delete("c1")
        assert len(await client.history("fork")) == 3
        assert (await export(client.store, io.BytesIO(), "avro", None, None, lambda _: None)).conversations == 6

        asker = await store.of("asker")
        assert "3 From outside" in await ask_as_an_outsider(asker, "c0", "From outside")

        gauges, verify = await store.of("agents", "gauges"), await store.of("client", "verify")
        await gauges.connection.open()
        await verify.connection.open()
        assert (await Monitor(gauges.connection).status()).writer.problem == ""
        assert await verify.differences() == []
        found = [each async for each in examine(writer.connection)]
        assert [each for each in found if each.level == "problem" or each.check.startswith(store.prefix)] == []
        assert any("segment.bytes (52428800)" in each.detail for each in found)

        await client.client.delete_owner("local")

        async def no_topics():
            return not await writer.topics()

        await until(no_topics)
        assert "AUTHORIZATION" not in "".join(capfd.readouterr())
        with pytest.raises(Misconfigured, match="AUTHORIZATION"):
            await projector.client.record("c9", "The authorizer is really on")


async def test_a_role_that_may_not_announce_itself_goes_on(provider):
    async with provider("plain") as store:
        await store.start("writer")
        agents = await store.of("agents", without=".presence")
        await agents.start("agents", agents={"counting": streaming})
        assert (await store.client.ask("c1", "Hello", agent="counting")).response == "0 Hello"


async def test_a_cluster_that_allows_no_tuning_works_through_a_restart_and_doctor_says_what_is_weaker(provider):
    async with provider("serverless") as store:
        before = await findings(store)
        for text in ("first", "after a restart"):
            async with store.running("writer"):
                await store.client.record("c1", text)
        await until(store.topics)
        assert len(await store.client.events("c1")) == 3
        assert await findings(store) == before
        assert [each for each in before if each.level == "problem"] == []
        weakened = {each.check for each in before if "deleted text may stay" in each.detail}
        assert f"{store.prefix}.archive" in weakened


async def test_a_cluster_that_limits_retention_is_refused_at_once_and_doctor_sees_it(provider):
    async with provider("brief") as store:
        refused = {each.check for each in await findings(store) if each.level == "problem"}
        assert refused == {f"{store.prefix}.inbox", f"{store.prefix}.c.any"}
        with pytest.raises(Misconfigured, match=r"cannot do without retention\.ms"):
            await store.start("writer")


async def test_a_full_cluster_is_told_apart(provider):
    async with provider("full") as store:
        await store.start("writer")
        with pytest.raises(NoRoom):
            await store.store.create_conversation_topic(store.store.topics.conversation("c1"))
