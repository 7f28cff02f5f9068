"""From settings to the servers' addresses and credentials."""

import ssl
from datetime import timedelta
from pathlib import Path

from pydantic import SecretStr

from turnlog.events.domain.errors import Misconfigured, Unavailable
from turnlog.events.log.brokers import KafkaConfig
from turnlog.events.log.layout import Layout
from turnlog.projector.opensearch import OpenSearchConfig
from turnlog.service.kafka_tokens import token_provider
from turnlog.service.local.home import find_running
from turnlog.service.settings import Settings

_BEARER = "OAUTHBEARER"
_TOKEN_SOURCES = ("kafka_token_provider", "kafka_oauth_url", "kafka_aws_region")


def located(settings: Settings) -> Settings:
    """With the addresses of a running `turnlog up` in place of any that are not set."""
    if not (settings.kafka and settings.opensearch) and (local := find_running(settings.home)):
        found = {"kafka": settings.kafka or local.kafka, "opensearch": settings.opensearch or local.opensearch}
        return settings.model_copy(update=found)
    return settings


def _not_running(server: str, variable: str) -> Unavailable:
    return Unavailable(f"no {server} to talk to. Start one with `turnlog up`, or set {variable} to your own")


def kafka_config(settings: Settings) -> KafkaConfig:
    if not (bootstrap := located(settings).kafka):
        raise _not_running("Kafka", "TURNLOG_KAFKA")
    files = (settings.kafka_ca_file, settings.kafka_cert_file, settings.kafka_key_file)
    wants_tls = settings.kafka_tls or settings.kafka_aws_region or any(files)
    tls = tls_context("kafka", *files) if wants_tls else None
    timeout = settings.timeout_seconds * 2 / 3
    login = (settings.kafka_sasl_mechanism, settings.kafka_username, _revealed(settings.kafka_password))
    token_sources = [name for name in _TOKEN_SOURCES if getattr(settings, name)]
    if token_sources or settings.kafka_sasl_mechanism == _BEARER:
        if len(token_sources) != 1 or settings.kafka_sasl_mechanism not in (None, _BEARER) or any(login[1:]):
            raise Misconfigured(f"{_BEARER} needs exactly one of {', '.join(_TOKEN_SOURCES)}, and no other sign-in")
        tokens, extensions = token_provider(settings), tuple(settings.kafka_oauth_extensions.items())
        return KafkaConfig(bootstrap, tls, _BEARER, token_provider=tokens, token_extensions=extensions, timeout=timeout)
    if any(login) and not all(login):
        raise Misconfigured("SASL needs all of kafka_sasl_mechanism, kafka_username and kafka_password")
    return KafkaConfig(bootstrap, tls, *login, timeout=timeout)


def opensearch_config(settings: Settings) -> OpenSearchConfig:
    if not (urls := located(settings).opensearch):
        raise _not_running("OpenSearch", "TURNLOG_OPENSEARCH")
    files = (settings.opensearch_ca_file, settings.opensearch_cert_file, settings.opensearch_key_file)
    return OpenSearchConfig(
        urls,
        tls_context("opensearch", *files) if any(files) else None,
        settings.opensearch_username,
        _revealed(settings.opensearch_password),
        settings.opensearch_aws_region,
        settings.timeout_seconds * 2 / 3,
        settings.index_settings,
    )


def layout_of(settings: Settings) -> Layout:
    window = timedelta(days=settings.erasure_days)
    return Layout(settings.prefix, settings.shards, settings.replicas or -1, window, settings.topic_settings)


def tls_context(server: str, ca: Path | None, cert: Path | None, key: Path | None) -> ssl.SSLContext:
    if key and not cert:
        raise Misconfigured(f"{server}_key_file needs {server}_cert_file too")
    try:
        context = ssl.create_default_context(cafile=ca)
        if cert:
            context.load_cert_chain(cert, key, password="")
    except OSError as error:
        names = ", ".join(str(path) for path in (ca, cert, key) if path)
        raise Misconfigured(f"the TLS files for {server} cannot be used ({names}): {error.strerror}") from None
    return context


def _revealed(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None
