"""Requests to the API server, on plain dictionaries, each with a time limit.

The official client supplies credentials and transport. Its generated models are skipped: they cost far more CPU
than the requests do.
"""

import asyncio
import json
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import aiohttp
import yaml
from kubernetes.aio import config
from kubernetes.aio.client import ApiClient, Configuration

from readyby import __version__
from readyby.api.errors import InputError
from readyby.api.names import FIELD_MANAGER
from readyby.cluster.kinds import Kind, Ref

Object = dict[str, Any]

# The server ends each watch after this, so a connection that was dropped silently is noticed soon after.
WATCH_SECONDS = 25
_REQUEST_SECONDS = 15
_PAGE_SIZE = 500
_CONCURRENT_REQUESTS = 16


class ApiError(Exception):
    """`status` is the HTTP status, or 0 when the server gave no answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.message = message

    @property
    def is_rejection(self) -> bool:
        """The object itself is at fault, so sending it again is futile. An unknown field in an apply gives 500."""
        return self.status in (400, 413, 422) or "failed to create typed patch object" in self.message


async def load_configuration() -> Any:
    """From KUBECONFIG if it is set, else from the pod's service account, else from ~/.kube/config."""
    configuration = Configuration()
    configuration.connection_pool_maxsize = 0  # unlimited, or watches could starve requests
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ and not os.environ.get("KUBECONFIG"):
            config.load_incluster_config(configuration)
        else:
            path = os.environ.get("KUBECONFIG") or str(Path.home() / ".kube" / "config")
            await config.load_kube_config(path, client_configuration=configuration, persist_config=False)
    except (config.ConfigException, OSError, TypeError, yaml.YAMLError) as error:
        raise InputError(f"found no usable cluster credentials ({error}): set KUBECONFIG, or run in a pod") from None
    return configuration


class Client:
    def __init__(self, configuration: Any, may_write: Callable[[], bool] = lambda: True) -> None:
        self._may_write = may_write
        self._api = ApiClient(configuration)
        self._api.user_agent = f"{FIELD_MANAGER}/{__version__}"
        self._slots = asyncio.Semaphore(_CONCURRENT_REQUESTS)

    async def close(self) -> None:
        await self._api.close()

    def use_credentials(self, configuration: Any) -> None:
        """Takes a renewed bearer token."""
        self._api.configuration.api_key = configuration.api_key

    async def get(self, ref: Ref, subresource: str = "") -> Object | None:
        try:
            return await self._request("GET", _path(ref, subresource))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def create(self, ref: Ref, body: Object) -> Object:
        return await self._request("POST", ref.kind.path(ref.namespace), body=body)

    async def replace(self, ref: Ref, body: Object) -> Object:
        return await self._request("PUT", ref.path, body=body)

    async def apply(self, ref: Ref, body: Object) -> Object:
        query = {"fieldManager": FIELD_MANAGER, "force": "true"}
        return await self._request("PATCH", ref.path, query, body, "application/apply-patch+yaml")

    async def patch(self, ref: Ref, patch: Object | list[Object], subresource: str = "") -> Object:
        """A list is a JSON patch, and a dictionary a merge patch."""
        content_type = f"application/{'json' if isinstance(patch, list) else 'merge'}-patch+json"
        query = {"fieldManager": FIELD_MANAGER}
        return await self._request("PATCH", _path(ref, subresource), query, patch, content_type)

    async def delete(self, ref: Ref, uid: str) -> None:
        try:
            await self._request("DELETE", ref.path, body={"preconditions": {"uid": uid}})
        except ApiError as error:
            if error.status not in (404, 409):  # gone already, or the name is now another object's
                raise

    async def pages(self, kind: Kind, namespace: str | None, selectors: dict[str, str]) -> AsyncGenerator[Object, None]:
        query = selectors | {"limit": str(_PAGE_SIZE)}
        while True:
            page = await self._request("GET", kind.path(namespace), query)
            yield page
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    async def watch(
        self, kind: Kind, namespace: str | None, selectors: dict[str, str], version: str
    ) -> AsyncIterator[tuple[str, Object]]:
        """Yields (event type, object) until the server ends the watch."""
        query = selectors | {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        with _as_api_errors():
            async with await self._send("GET", kind.path(namespace), query, WATCH_SECONDS + 5) as response:
                async for line in response.content:
                    event = json.loads(line)
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"].get("code", 500), event["object"].get("message", ""))
                    yield event["type"], event["object"]

    async def _request(
        self,
        method: str,
        path: str,
        query: dict[str, str] | None = None,
        body: Any = None,
        content_type: str = "application/json",
    ) -> Object:
        with _as_api_errors():
            async with self._slots, await self._send(method, path, query, _REQUEST_SECONDS, body, content_type) as sent:
                answer: Object = json.loads(await sent.read())
                return answer

    async def _send(
        self,
        method: str,
        path: str,
        query: dict[str, str] | None,
        timeout_seconds: float,
        body: Any = None,
        content_type: str = "application/json",
    ) -> aiohttp.ClientResponse:
        if method != "GET" and not self._may_write():
            raise ApiError(0, "this replica is no longer the leader")
        headers = {"Accept": "application/json", "Content-Type": content_type}
        _, url, headers, _, _ = await self._api.param_serialize(
            method, path, query_params=list((query or {}).items()), header_params=headers, auth_settings=["BearerToken"]
        )
        sent = await self._api.call_api(method, url, headers, body, _request_timeout=timeout_seconds)
        response: aiohttp.ClientResponse = sent.response
        if response.status >= 400:
            raise ApiError(response.status, _message_of(await response.text(errors="replace")))
        return response


def _path(ref: Ref, subresource: str) -> str:
    return f"{ref.path}/{subresource}" if subresource else ref.path


def _message_of(answer: str) -> str:
    try:
        return str(json.loads(answer)["message"])
    except (ValueError, KeyError, TypeError):
        return answer.strip()[:500]


@contextmanager
def _as_api_errors() -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise ApiError(0, f"no answer from the API server: {str(error) or type(error).__name__}") from None
