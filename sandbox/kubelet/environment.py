"""Resolves a container's environment and command from the pod, its Secrets and its ConfigMaps."""

import base64
import re
from collections.abc import Mapping

from sandbox.api import Object
from sandbox.kubelet.client import Client

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
# The official images' own entrypoint, which applies when a pod gives only arguments.
_ENTRYPOINTS = {"vllm-openai": ["vllm", "serve"]}


class ConfigError(Exception):
    """Something that the container refers to is missing."""


def expand(text: str, env: Mapping[str, str]) -> str:
    """Replace $(NAME). An unknown name stays as it is, and $$ is one dollar."""
    return _REFERENCE.sub(lambda match: "$" if match[1] is None else env.get(match[1], match[0]), text)


def command_of(container: Object, env: Mapping[str, str]) -> list[str]:
    entrypoint = next((words for name, words in _ENTRYPOINTS.items() if name in container["image"]), [])
    return [expand(word, env) for word in (*container.get("command", entrypoint), *container.get("args", ()))]


async def resolve_env(client: Client, pod: Object, container: Object, address: str) -> dict[str, str]:
    env: dict[str, str] = {}
    for source in container.get("envFrom", ()):
        for kind in ("secret", "configMap"):
            if reference := source.get(f"{kind}Ref"):
                data = await _read(client, pod, kind, reference["name"], reference.get("optional"))
                env |= {source.get("prefix", "") + key: value for key, value in data.items()}
    for variable in container.get("env", ()):
        if "valueFrom" not in variable:
            env[variable["name"]] = expand(variable.get("value", ""), env)
        elif (value := await _value_from(client, pod, variable["valueFrom"], address)) is not None:
            env[variable["name"]] = value
    return env


async def read_mounts(client: Client, pod: Object, container: Object, address: str) -> dict[str, dict[str, str]]:
    """The files under each mount path. Other volumes than ConfigMaps, Secrets and the downward API are left out."""
    volumes: dict[str, dict[str, str]] = {}
    for volume in pod["spec"].get("volumes", ()):
        for kind, name_key in (("secret", "secretName"), ("configMap", "name")):
            if source := volume.get(kind):
                data = await _read(client, pod, kind, source[name_key], source.get("optional"))
                paths = {item["key"]: item["path"] for item in source.get("items", ())} or {key: key for key in data}
                if (missing := paths.keys() - data.keys()) and not source.get("optional"):
                    raise ConfigError(f"{kind.lower()} references non-existent config key: {min(missing)}")
                volumes[volume["name"]] = {path: data[key] for key, path in paths.items() if key in data}
        if source := volume.get("downwardAPI"):
            volumes[volume["name"]] = {
                item["path"]: await _value_from(client, pod, item, address) or "" for item in source["items"]
            }
    mounts = container.get("volumeMounts", ())
    return {mount["mountPath"]: volumes[mount["name"]] for mount in mounts if mount["name"] in volumes}


async def _value_from(client: Client, pod: Object, source: Object, address: str) -> str | None:
    for kind, title in (("secret", "Secret"), ("configMap", "ConfigMap")):
        if reference := source.get(f"{kind}KeyRef"):
            name, key, optional = reference["name"], reference["key"], reference.get("optional")
            data = await _read(client, pod, kind, name, optional)
            if key not in data and not optional:
                raise ConfigError(f"couldn't find key {key} in {title} {pod['metadata']['namespace']}/{name}")
            return data.get(key)
    if "fieldRef" not in source:
        return None
    path = source["fieldRef"]["fieldPath"]
    if match := re.fullmatch(r"metadata\.(labels|annotations)\['(.*)'\]", path):
        return str(pod["metadata"].get(match[1], {}).get(match[2], ""))
    section, _, name = path.partition(".")
    return address if name.startswith("podIP") else str(pod[section].get(name, ""))


async def _read(client: Client, pod: Object, kind: str, name: str, optional: bool | None) -> dict[str, str]:
    found = await client.send("GET", f"/api/v1/namespaces/{pod['metadata']['namespace']}/{kind.lower()}s/{name}")
    if found is None and not optional:
        raise ConfigError(f'{kind.lower()} "{name}" not found')
    data: dict[str, str] = (found or {}).get("data", {})
    if kind == "secret":
        return {key: base64.b64decode(value).decode(errors="replace") for key, value in data.items()}
    return data
