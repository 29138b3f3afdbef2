"""Two operators with the chart's arguments, and the ways in which a leader goes."""

import json
import selectors
import socket
import socketserver
import threading
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import urlsplit

import pytest
import urllib3

from sandbox.network import LOOPBACK
from tests.live.llm import operator_metric, override


class Link(socketserver.ThreadingTCPServer):
    """A connection to the API server. Once `cut`, it drops every byte and closes nothing, as a partition does."""

    daemon_threads = True
    cut = False

    def __init__(self, port):
        super().__init__((LOOPBACK, 0), None)
        self.port = port

    def finish_request(self, client, _):
        with suppress(OSError), socket.create_connection((LOOPBACK, self.port)) as server:
            selector = selectors.PollSelector()
            selector.register(client, selectors.EVENT_READ, server)
            selector.register(server, selectors.EVENT_READ, client)
            while True:
                for key, _ in selector.select():
                    if not (received := key.fileobj.recv(65536)):
                        return
                    if not self.cut:
                        key.data.sendall(received)


@pytest.fixture
def link(sandbox, installation, tmp_path):
    with Link(urlsplit(sandbox.api_url).port) as link:
        threading.Thread(target=link.serve_forever, daemon=True).start()
        config = json.loads(sandbox.service_account_kubeconfig(installation.namespace, installation.name).read_text())
        config["clusters"][0]["cluster"]["server"] = f"https://{LOOPBACK}:{link.server_address[1]}"
        link.kubeconfig = tmp_path / "kubeconfig"
        link.kubeconfig.write_text(json.dumps(config))
        yield link
        link.shutdown()


def leads(operator):
    return operator_metric(operator, "readyby_leader") == 1


def stopped_leading_at(operator):
    records = [json.loads(line) for line in operator.log.splitlines() if line.startswith("{")]
    return next(
        datetime.fromisoformat(record["time"]) for record in records if record["message"] == "no longer leading"
    )


def test_a_standby_takes_over_from_a_leader_that_is_killed_cut_off_or_stopped(
    sandbox, installation, llm, start_operator, link, record_property
):
    def lease():
        return sandbox.api.get("Lease", installation.name, installation.namespace)["spec"]

    def seconds_to_takeover(since):
        return (datetime.fromisoformat(lease()["acquireTime"]) - since).total_seconds()

    first = start_operator(elect=True)
    pods = llm.apply().wait_ready().serving()
    second = start_operator(elect=True, kubeconfig=link.kubeconfig)
    assert (leads(first), leads(second)) == (True, False)
    assert [urllib3.request("GET", f"{second.url}/{probe}").status for probe in ("healthz", "readyz")] == [200, 200]
    assert operator_metric(second, "readyby_desired_replicas") == 0

    killed_at = datetime.now(UTC)
    first.kill()
    llm.annotate(override(2))
    llm.wait(lambda: llm.requested == 2)
    record_property("seconds_from_sigkill_to_scaling", (datetime.now(UTC) - killed_at).total_seconds())
    assert leads(second) and seconds_to_takeover(killed_at) < 20

    first.start()
    term = lease()["acquireTime"]
    link.cut = True
    llm.annotate(override(3))
    llm.wait(lambda: lease()["acquireTime"] != term)
    taken_at = lease()["acquireTime"]
    llm.wait(lambda: not second.running)
    assert second.exit_code == 1 and "was not renewed" in second.log
    assert stopped_leading_at(second) < datetime.fromisoformat(taken_at)
    llm.wait(lambda: llm.requested == 3)

    link.cut = False
    second.start()
    stopped_at = datetime.now(UTC)
    assert first.stop() == 0
    llm.wait(lambda: leads(second))
    assert seconds_to_takeover(stopped_at) < 13  # sooner than the Lease could have expired
    assert llm.wait_ready(3).serving() > pods
    second.stop()
