"""The kubelet's process: the agent, and the one HTTPS route behind `kubectl logs`."""

import argparse
import asyncio
import json
import logging
import resource
import ssl
from ipaddress import IPv4Network
from pathlib import Path

from aiohttp import web

from sandbox.kubelet.agent import Agent
from sandbox.kubelet.client import Client
from sandbox.network import LOOPBACK


def _server_tls(kubeconfig: Path) -> ssl.SSLContext:
    config = json.loads(kubeconfig.read_text())
    user, cluster = config["users"][0]["user"], config["clusters"][0]["cluster"]
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=cluster["certificate-authority"])
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(user["client-certificate"], user["client-key"])
    return tls


async def _serve_logs(agent: Agent, port: int, tls: ssl.SSLContext) -> None:
    async def logs(request: web.Request) -> web.Response:
        runner = agent.runner(request.match_info["namespace"], request.match_info["pod"])
        for container in runner.containers if runner else ():
            if container.spec["name"] == request.match_info["container"]:
                # While it waits to restart, "previous" is the run that has just ended.
                is_earlier = request.query.get("previous") == "true" and "waiting" not in container.status["state"]
                lines = container.previous_log if is_earlier else container.log
                tail = lines[max(0, len(lines) - int(request.query.get("tailLines", len(lines)))) :]
                return web.Response(text="".join(f"{line}\n" for line in tail))
        raise web.HTTPNotFound

    application = web.Application()
    application.router.add_get("/containerLogs/{namespace}/{pod}/{container}", logs)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, LOOPBACK, port, ssl_context=tls).start()


async def _run(arguments: argparse.Namespace) -> None:
    agent = Agent(Client(arguments.kubeconfig), arguments.pod_network, arguments.default_env, arguments.port)
    await _serve_logs(agent, arguments.port, _server_tls(arguments.kubeconfig))
    await agent.run()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kubeconfig", type=Path, required=True)
    parser.add_argument("--pod-network", type=IPv4Network, required=True)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--default-env", type=json.loads, default={})
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    # A stream through a Service takes three descriptors, and the usual soft limit is 1,024.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    asyncio.run(_run(parser.parse_args()))


if __name__ == "__main__":
    main()
