"""Runs kopf, lean: one event handler, and no timers, finalizers, peering or state on the user's object."""

import itertools
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import kopf

from readyby.api import names
from readyby.cluster.client import WATCH_SECONDS, Client, load_configuration
from readyby.controller.fleet import Fleet

_CREDENTIALS_LIFETIME = timedelta(minutes=10)  # tokens are rotated, and so are read anew


async def watch_llm_deployments(
    fleet: Fleet, namespaces: Sequence[str], clients: Sequence[Client], on_stop: Callable[[], None]
) -> None:
    """kopf takes over SIGTERM and SIGINT, and `on_stop` is called when one arrives."""
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.ConnectionInfo:
        configuration = await load_configuration()
        for client in clients:
            client.use_credentials(configuration)
        return _connection(configuration)

    @kopf.on.event(names.GROUP, names.VERSION, names.PLURAL, registry=registry)
    async def saw(event: kopf.RawEvent, **_: Any) -> None:
        fleet.saw(dict(event["object"]), deleted=event["type"] == "DELETED")

    @kopf.on.cleanup(registry=registry)
    async def stop(**_: Any) -> None:
        on_stop()

    await kopf.operator(
        registry=registry, settings=_settings(), standalone=True, clusterwide=not namespaces, namespaces=namespaces
    )


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # scanning needs rights on CRDs and namespaces
    settings.watching.server_timeout = WATCH_SECONDS
    settings.watching.client_timeout = WATCH_SECONDS + 5
    settings.networking.error_backoffs = itertools.repeat(2)  # by default, a minute of errors ends the process
    return settings


def _connection(configuration: Any) -> kopf.ConnectionInfo:
    scheme, _, token = configuration.api_key.get("BearerToken", "").partition(" ")
    return kopf.ConnectionInfo(
        server=configuration.host,
        ca_path=configuration.ssl_ca_cert,
        insecure=not configuration.verify_ssl,
        scheme=scheme.capitalize() or None,
        token=token.strip() or None,
        certificate_path=configuration.cert_file,
        private_key_path=configuration.key_file,
        proxy_url=configuration.proxy,
        expiration=datetime.now(UTC) + _CREDENTIALS_LIFETIME,
    )
