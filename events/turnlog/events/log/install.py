"""Making an install's topics, with as many of their settings as the cluster allows."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

import structlog

from turnlog.events.domain.errors import Misconfigured, Unavailable
from turnlog.events.kafka.admin import Admin
from turnlog.events.kafka.types import BrokerFault, TopicMissing, TopicSpec
from turnlog.events.log import topic_policy as policy
from turnlog.events.log.config_store import ConfigStore
from turnlog.events.log.layout import DEFAULT_SHARDS, Layout, essential
from turnlog.events.log.topics import Topics

FORMAT = 1

R = TypeVar("R")
# For each refused setting and value, the value that is used instead. None leaves it to the brokers.
Concessions = dict[tuple[str, str], str | None]

log = structlog.get_logger("turnlog")


class NoRoom(Unavailable):
    """The brokers hold as many topics or partitions as they will."""


class TopicRefused(Unavailable):
    """The cluster's policy refuses a topic for something that turnlog cannot do without."""


class Installer:
    """Makes topics and keeps their settings, and does without any tuning that the cluster refuses."""

    def __init__(self, admin: Admin, config: ConfigStore, layout: Layout, timeout: float) -> None:
        self._admin = admin
        self._config = config
        self._layout = layout
        self._topics = Topics(layout.prefix)
        self._timeout = timeout
        self.concessions: Concessions = {}
        """Remembered, so that only the first topic pays for finding them."""

    async def wait_for_install(self, *, install: bool, salvage: bool) -> int:
        """The shard count, once the topics are there."""
        deadline = time.monotonic() + self._timeout / 2
        while (shards := await self._installed_shards(salvage)) is None:
            if install:
                await self._install()
                if (shards := await self._installed_shards(salvage)) is not None:
                    break
            if time.monotonic() > deadline:
                raise Unavailable(f"{await self._what_is_missing()}; start `turnlog up` or `turnlog run writer`")
            await asyncio.sleep(0.05)
        return shards

    async def create(self, topic: str, spec: TopicSpec, *, like: str = "") -> bool:
        """Whether it was new. Raises `NoRoom` or `TopicRefused` where the cluster will not have it.

        `like` names the topic that this one is a trial of.
        """

        def create_with(configs: dict[str, str]) -> Awaitable[bool]:
            return self._admin.create(topic, spec._replace(configs=configs))

        return await self._negotiate(topic, spec.configs, create_with, self.concessions, like)

    async def apply_settings(self, shards: int) -> None:
        """Add the topics that an earlier version lacked, bring all into line with the layout, and warn of the rest."""
        wanted = self._layout.shared_topics(shards)
        try:
            await self.create(self._topics.presence, wanted[self._topics.presence])
        except (NoRoom, TopicRefused) as error:
            log.warning("going on without a topic, so nobody can tell which roles are alive", reason=str(error))
        # A provider may refuse to alter what it accepts at creation, so what is learnt here is kept apart.
        concessions = dict(self.concessions)
        for topic, spec in wanted.items():
            await self._alter(topic, spec.configs, concessions)
        for weakness in await self.weaknesses():
            log.warning("a topic's settings weaken a promise", topic=weakness.topic, detail=weakness.detail)

    async def weaknesses(self) -> list[policy.Weakness]:
        in_force = await self._admin.configs(self._layout.fixed_topics(1), policy.JUDGED_SETTINGS)
        return list(policy.weaknesses(self._layout, in_force))

    async def _alter(self, topic: str, wanted: dict[str, str], concessions: Concessions) -> None:
        try:
            if await self._negotiate(topic, wanted, lambda c: self._admin.ensure_configs({topic: c}), concessions):
                log.info("changed topic settings", topic=topic)
        except TopicRefused as refusal:
            needed = essential(wanted)
            in_force = (await self._admin.configs([topic], needed)).get(topic, {})
            if any(in_force.get(key, value) != value for key, value in needed.items()):
                raise Misconfigured(str(refusal)) from refusal
            log.warning("a topic keeps the settings that it has", topic=topic, reason=str(refusal))

    async def _negotiate(
        self,
        topic: str,
        wanted: dict[str, str],
        request: Callable[[dict[str, str]], Awaitable[R]],
        concessions: Concessions,
        like: str = "",
    ) -> R:
        """Repeat a request, each time giving way on what was refused. Every round changes or drops a setting."""
        firm = {*essential(wanted), *self._layout.overrides_for(like or topic)}
        trial = {setting: instead for setting, instead in concessions.items() if setting[0] not in firm}
        while True:
            configs = _conceded(wanted, trial)
            try:
                result = await request(configs)
            except BrokerFault as fault:
                # A topic's name is a user's text, and must not be taken for the provider's words.
                words = str(fault).replace(topic, "")
                if policy.means_no_room(fault.code, words, configs):
                    raise NoRoom(str(fault)) from fault
                if fault.code not in policy.REFUSALS:
                    raise
                objection = policy.objection_in(words, configs)
                # A refusal that names no setting is met by giving up every tuning.
                refused = {objection.key} - firm if objection else configs.keys() - firm
                if not refused:
                    raise TopicRefused(f"{fault} ({self._advice(like or topic, objection)})") from fault
                for key in refused:
                    is_first_refusal = (key, wanted[key]) not in trial
                    trial[key, wanted[key]] = objection.bound if objection and is_first_refusal else None
            else:
                for key, value in sorted(trial.keys() - concessions.keys()):
                    log.info("the cluster refuses a tuning", setting=key, wanted=value, instead=trial[key, value])
                concessions.update(trial)
                return result

    def _advice(self, topic: str, objection: policy.Objection | None) -> str:
        if objection is None:
            return "it was refused with no tuning at all; check `replicas` and `topic_settings` against the policy"
        if objection.key in self._layout.overrides_for(topic):
            return f"change {objection.key} in `topic_settings`"
        return f"turnlog cannot do without {objection.key}: Kafka would drop history"

    async def _what_is_missing(self) -> str:
        fixed = [self._topics.config, *self._layout.fixed_topics(1)]
        present = await self._admin.partition_counts(fixed)
        if present and (missing := [topic for topic in fixed if topic not in present]):
            return f"Kafka lacks {', '.join(missing)}, which any role makes again when it starts"
        return f"Kafka has no turnlog under the prefix '{self._layout.prefix}'"

    async def _installed_shards(self, salvage: bool) -> int | None:
        fixed = list(self._layout.fixed_topics(1))
        counts = await self._admin.partition_counts([self._topics.config, *fixed])
        try:
            record = await self._config.get("install") if self._topics.config in counts else None
        except TopicMissing:
            return None
        if record is None or any(topic not in counts for topic in fixed):
            return None
        shards: int = record["shards"]
        if record["format"] > FORMAT:
            raise Misconfigured(f"this store has format {record['format']}, which needs a newer turnlog")
        if self._layout.shards not in (None, shards):
            raise Misconfigured(
                f"shards is set to {self._layout.shards}, but this store was installed with {shards}. The count "
                "decides where each conversation lives: remove the setting, or export and import under a new prefix"
            )
        for topic in fixed:
            if counts[topic] > shards and not salvage:
                raise Misconfigured(
                    f"{topic} has {counts[topic]} partitions, but this store was installed with {shards} shards, "
                    "so its records would be misrouted. docs/operations.md says how to recover"
                )
        return shards if all(counts[topic] >= shards for topic in fixed) else None

    async def _install(self) -> None:
        await self._create_all({self._topics.config: self._layout.config_topic()})
        await self._config.add("install", {"format": FORMAT, "shards": self._layout.shards or DEFAULT_SHARDS})
        shards = (await self._config.get("install"))["shards"]
        await self._create_all(self._layout.shared_topics(shards))
        # A broker that creates topics on demand may have made some for an early producer or subscriber.
        for topic, count in (await self._admin.partition_counts(list(self._layout.fixed_topics(shards)))).items():
            if count < shards:
                await self._admin.grow(topic, shards)

    async def _create_all(self, specs: Mapping[str, TopicSpec]) -> None:
        creations = (self.create(topic, spec) for topic, spec in specs.items())
        for result in await asyncio.gather(*creations, return_exceptions=True):
            if isinstance(result, TopicRefused):
                raise Misconfigured(str(result)) from result
            if isinstance(result, BaseException):
                raise result


def _conceded(wanted: Mapping[str, str], concessions: Concessions) -> dict[str, str]:
    values = {key: concessions.get((key, value), value) for key, value in wanted.items()}
    return {key: value for key, value in values.items() if value is not None}
