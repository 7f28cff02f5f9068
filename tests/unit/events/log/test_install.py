"""How topics are negotiated with a provider. The broker here is a fake that refuses by a rule."""

import pytest

from turnlog import Misconfigured
from turnlog.events.kafka.types import BrokerFault
from turnlog.events.log.install import Installer, NoRoom, TopicRefused
from turnlog.events.log.layout import KEEP_FOREVER, Layout
from turnlog.events.log.topic_policy import weaknesses
from turnlog.service.servers import layout_of
from turnlog.service.settings import load_settings

FLOORS = {"segment.bytes": 50 << 20, "segment.ms": 4 * 3_600_000}
SERVERLESS = ["cleanup.policy", "max.message.bytes", "message.timestamp.type", "retention.bytes", "retention.ms"]


def with_floors(configs):
    for key, floor in FLOORS.items():
        if int(configs.get(key, floor)) < floor:
            return (
                44,
                f"Property '{key}' with value '{configs[key]}' is lower than the minimum allowed value of {floor}.",
            )
    return None


def serverless(configs):
    refused = [key for key in configs if key not in SERVERLESS]
    return refused and (40, f"Cannot set {refused[0]}. Only these can be set: {SERVERLESS}")


def wordless(configs):
    return configs.keys() - KEEP_FOREVER and (44, "")


class Provider:
    def __init__(self, rule, layout=None):
        self.rule, self.topics, self.requests = rule, {}, 0
        self.layout = layout or Layout()
        self.installer = Installer(self, None, self.layout, 1)

    def _set(self, topic, configs):
        self.requests += 1
        if refusal := self.rule(configs):
            raise BrokerFault(f"Kafka refused {topic}: {refusal[1]}", code=refusal[0])
        self.topics[topic] = configs

    async def create(self, topic, spec):
        is_new = topic not in self.topics
        if is_new:
            self._set(topic, spec.configs)
        return is_new

    async def ensure_configs(self, wanted):
        changed = [topic for topic, configs in wanted.items() if not configs.items() <= self.topics[topic].items()]
        for topic in changed:
            self._set(topic, self.topics[topic] | wanted[topic])
        return changed

    async def configs(self, topics, _):
        return {topic: self.topics[topic] for topic in topics}

    async def install(self):
        for topic, spec in self.layout.shared_topics(1).items():
            await self.installer.create(topic, spec)

    async def conversation(self, name="c1"):
        await self.installer.create(f"turnlog.c.{name}", self.layout.conversation_topic())
        return self.topics[f"turnlog.c.{name}"]


async def test_a_stated_floor_is_taken_and_weakens_nothing():
    provider = Provider(with_floors)
    await provider.install()
    assert provider.topics["turnlog.catalog"]["segment.bytes"] == str(50 << 20)
    assert provider.topics["turnlog.tokens"]["segment.ms"] == str(4 * 3_600_000)
    assert await provider.installer.weaknesses() == []


@pytest.mark.parametrize("rule", [serverless, wordless])
async def test_refused_tunings_are_done_without_and_the_weakened_erasure_is_named(rule):
    provider = Provider(rule)
    await provider.install()
    assert await provider.conversation() == KEEP_FOREVER
    assert provider.topics["turnlog.archive"]["cleanup.policy"] == "compact"
    weakened = {each.topic for each in await provider.installer.weaknesses() if "deleted text" in each.detail}
    assert {"turnlog.archive", "turnlog.inbox"} <= weakened


async def test_only_the_first_conversation_pays_for_the_refusals():
    provider = Provider(serverless)
    await provider.conversation("c1")
    before = provider.requests
    await provider.conversation("c2")
    assert provider.requests == before + 1


async def test_a_restarted_writer_goes_on_where_nothing_can_be_altered_unless_history_is_at_risk():
    provider = Provider(serverless)
    await provider.install()
    provider.rule = lambda _: (40, "Cannot alter cleanup.policy")
    restarted = Installer(provider, None, provider.layout, 1)
    await restarted.apply_settings(1)
    assert restarted.concessions == {}
    provider.topics["turnlog.archive"]["cleanup.policy"] = "delete"
    with pytest.raises(Misconfigured, match=r"cannot do without cleanup\.policy"):
        await restarted.apply_settings(1)


async def test_a_writer_adds_the_topic_that_an_earlier_version_lacked():
    provider = Provider(with_floors)
    await provider.install()
    del provider.topics["turnlog.presence"]
    await provider.installer.apply_settings(1)
    assert "turnlog.presence" in provider.topics


@pytest.mark.parametrize(
    ("code", "words", "error"),
    [
        (37, "", NoRoom),
        (44, "The maximum number of partitions allowed (100) would be exceeded", NoRoom),
        (44, "You may not create more than 0 new partitions", NoRoom),
        (44, "The replication factor of partitions exceeds the limit of 3", TopicRefused),
        (44, "Names must start with a team's name", TopicRefused),
        (44, "retention.ms of these partitions exceeds the limit of 604800000", TopicRefused),
    ],
)
async def test_only_a_full_cluster_is_no_room_and_retention_is_never_given_up(code, words, error):
    provider = Provider(lambda _: (code, words))
    with pytest.raises(error):
        await provider.conversation("max-partitions")
    assert provider.installer.concessions == {}


async def test_an_override_is_used_and_is_never_dropped_behind_the_operators_back(tmp_path, monkeypatch):
    text = '[topic_settings.all]\nsegment.bytes = 1048576\n[topic_settings.conversations]\n"segment.ms" = "default"'
    (tmp_path / "turnlog.toml").write_text(text)
    monkeypatch.chdir(tmp_path)
    layout = layout_of(load_settings())
    made = await Provider(lambda _: None, layout).conversation()
    assert (made["segment.bytes"], made.get("segment.ms")) == ("1048576", None)
    with pytest.raises(TopicRefused, match=r"change segment\.bytes in `topic_settings`"):
        await Provider(with_floors, layout).conversation()


@pytest.mark.parametrize(
    "overrides", [{"all": {"retention.ms": "5"}}, {"archive": {"cleanup.policy": "default"}}, {"archiv": {}}]
)
def test_an_override_that_would_lose_history_or_is_misspelt_is_refused(overrides):
    with pytest.raises(Misconfigured, match="topic_settings"):
        Layout(overrides=overrides)


def test_an_override_that_outlasts_the_erasure_window_is_a_weakness():
    layout = Layout(overrides={"events": {"retention.ms": str(30 * 86_400_000)}})
    (found,) = weaknesses(layout, {topic: spec.configs for topic, spec in layout.fixed_topics(1).items()})
    assert (found.topic, "30.5 days" in found.detail) == ("turnlog.events", True)
