"""The options that say how to reach Prometheus, for every command that does."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Option

from readyby.sources.prometheus import PrometheusSettings

Url = Annotated[str | None, Option("--prometheus-url", metavar="URL", help="Prometheus, with any path prefix.")]
TokenFile = Annotated[Path | None, Option("--prometheus-token-file", help="A bearer token, read on each request.")]
Username = Annotated[str | None, Option("--prometheus-username", help="For basic authentication.")]
PasswordFile = Annotated[Path | None, Option("--prometheus-password-file", help="Its password.")]
CaFile = Annotated[Path | None, Option("--prometheus-ca-file", help="The CA of Prometheus's certificate.")]
Headers = Annotated[
    list[str] | None, Option("--prometheus-header", metavar="NAME=VALUE", help="A header, such as a tenant's. Repeats.")
]
Matchers = Annotated[
    list[str] | None, Option("--prometheus-matcher", help='Added to every query, such as cluster="a". Repeats.')
]
PodLabel = Annotated[str, Option("--prometheus-pod-label", help="The label that holds a series' pod.")]
NamespaceLabel = Annotated[str, Option("--prometheus-namespace-label", help="The label that holds its namespace.")]


def prometheus_settings(
    url: str,
    *,
    token_file: Path | None = None,
    username: str | None = None,
    password_file: Path | None = None,
    ca_file: Path | None = None,
    headers: Sequence[str] | None = None,
    matchers: Sequence[str] | None = None,
    pod_label: str = "pod",
    namespace_label: str = "namespace",
) -> PrometheusSettings:
    pairs = (header.partition("=") for header in headers or ())
    return PrometheusSettings(
        url,
        token_file=token_file,
        username=username,
        password_file=password_file,
        ca_file=ca_file,
        headers={name.strip(): value.strip() for name, _, value in pairs},
        matchers=tuple(matchers or ()),
        pod_label=pod_label,
        namespace_label=namespace_label,
    )
