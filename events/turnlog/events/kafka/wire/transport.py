"""Logging in to real brokers, for a connection or for membership of a group."""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterable
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors
from aiokafka.abc import AbstractTokenProvider
from aiokafka.conn import AIOKafkaConnection
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.protocol.admin import SaslAuthenticateRequest

from turnlog.events.domain.errors import Misconfigured, Unavailable
from turnlog.events.kafka import types as k
from turnlog.events.kafka.codes import NOT_AUTHORISED, Code, fault
from turnlog.events.kafka.interface import Address, Assigned
from turnlog.events.kafka.pool import IDLE_SECONDS, show
from turnlog.events.kafka.wire.connection import WireConnection

# A broker cuts the link at the first request after a login has expired (KIP-368), so we leave well before.
_USED_SHARE_OF_LOGIN = 0.75


class WireTransport:
    """The `Transport` to a real cluster."""

    def __init__(self, config: k.KafkaConfig) -> None:
        self._config = config

    async def connect(self, address: Address) -> WireConnection:
        # Callers bound every request, so aiokafka's own limit only has to be longer.
        socket = _Socket(*address, request_timeout_ms=600_000, **self._security())
        began = time.monotonic()
        try:
            await socket.connect()
        except (errors.SaslAuthenticationFailed, errors.UnsupportedSaslMechanismError) as error:
            raise Misconfigured(f"Kafka at {show(address)} refused the SASL credentials or mechanism") from error
        except (OSError, errors.KafkaError) as error:
            raise k.BrokerFault(f"cannot reach Kafka at {show(address)}: {error}", retriable=True) from error
        return WireConnection(socket, address, began + socket.login_seconds * _USED_SHARE_OF_LOGIN)

    async def join_group(self, group: str, topic: str, session: float, assigned: Assigned, protocol: str = "") -> None:
        assignor = type(
            "Assignor", (RoundRobinPartitionAssignor,), {"name": protocol or RoundRobinPartitionAssignor.name}
        )
        consumer = AIOKafkaConsumer(
            bootstrap_servers=self._config.bootstrap.split(","),
            group_id=group,
            enable_auto_commit=False,
            partition_assignment_strategy=(assignor,),
            session_timeout_ms=int(session * 1000),
            heartbeat_interval_ms=int(min(session / 4, 1.0) * 1000),
            request_timeout_ms=int((session + self._config.timeout) * 1000),
            connections_max_idle_ms=int(IDLE_SECONDS * 1000),
            retry_backoff_ms=250,
            **self._security(),
        )
        try:
            consumer.subscribe([topic], listener=_Listener(consumer, assigned))
            await consumer.start()
            while True:
                # Nothing comes, as all is paused: this shows that we are alive, and raises the group's errors.
                await consumer.getmany(timeout_ms=30_000)
        except (errors.KafkaError, OSError) as error:
            if (code := getattr(error, "errno", None)) in NOT_AUTHORISED and isinstance(error, errors.KafkaError):
                raise fault(code, group if code == Code.GROUP_AUTHORIZATION_FAILED else topic) from error
            if isinstance(error, errors.InconsistentGroupProtocolError):
                raise k.BrokerFault(
                    f"{group} has members of another version of turnlog; waiting for them to stop"
                ) from error
            raise k.BrokerFault(f"cannot join {group}: {error}") from error
        finally:
            with contextlib.suppress(TimeoutError, errors.KafkaError):
                async with asyncio.timeout(3):
                    await consumer.stop()

    def _security(self) -> dict[str, Any]:
        config, provider = self._config, self._config.token_provider
        return {
            "client_id": "turnlog",
            "security_protocol": ("SASL_" if config.sasl_mechanism else "") + ("SSL" if config.tls else "PLAINTEXT"),
            "ssl_context": config.tls,
            "sasl_mechanism": config.sasl_mechanism or "PLAIN",
            "sasl_plain_username": config.username,
            "sasl_plain_password": config.password,
            "sasl_oauth_token_provider": _Tokens(provider, config.token_extensions) if provider else None,
        }


class _Socket(AIOKafkaConnection):  # type: ignore[misc]
    """aiokafka's connection, reading two things in the reply to a login that it passes over."""

    login_seconds = math.inf

    def send(self, request: Any, expect_response: bool = True) -> Any:
        reply = super().send(request, expect_response)
        return self._read_login(reply) if isinstance(request, SaslAuthenticateRequest) else reply

    async def _read_login(self, pending: Any) -> Any:
        reply = await pending
        if lifetime_ms := getattr(reply, "session_lifetime_ms", 0):
            self.login_seconds = lifetime_ms / 1000
        # A token is refused with a challenge that gives the reason, not with an error code (RFC 7628).
        if self._sasl_mechanism == "OAUTHBEARER" and reply.sasl_auth_bytes:
            raise errors.SaslAuthenticationFailed
        return reply


class _Tokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, provider: k.TokenProvider, extensions: Iterable[tuple[str, str]]) -> None:
        self._provider = provider
        self._extensions = dict(extensions)

    async def token(self) -> str:
        try:
            return await self._provider()
        except Unavailable as error:
            # aiokafka's consumer tries again only after errors of the kinds that it knows.
            raise ConnectionError(str(error)) from error

    def extensions(self) -> dict[str, str]:
        return self._extensions


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, consumer: AIOKafkaConsumer, assigned: Assigned) -> None:
        self._consumer = consumer
        self._assigned = assigned

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        """A rebalance revokes everything. Work goes on, and only what is not given back stops."""

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        self._assigned(frozenset(partition.partition for partition in assigned))
