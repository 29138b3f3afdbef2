"""The sandbox runs real processes as containers."""

import sys

import urllib3

from sandbox.api import is_ready


def test_a_real_program_gets_its_address_volumes_hook_and_signal(sandbox, namespace, tmp_path):
    page = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "page"}, "data": {"index.html": "hello"}}
    sandbox.api.create(page, namespace)
    container = {
        "name": "web",
        "image": "python",
        "command": ["python", "-m", "http.server", "8080", "--bind", "{address}", "--directory", "/srv/www"],
        "env": [{"name": "SANDBOX_PROGRAM", "value": sys.executable}],
        "volumeMounts": [{"name": "page", "mountPath": "/srv/www"}],
        "readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1},
        "lifecycle": {"preStop": {"exec": {"command": ["cp", "/srv/www/index.html", str(tmp_path)]}}},
    }
    volumes = [{"name": "page", "configMap": {"name": "page"}}]
    spec = {"containers": [container], "volumes": volumes, "terminationGracePeriodSeconds": 600}
    sandbox.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": spec}, namespace)
    pod = sandbox.wait_for(lambda: sandbox.api.get("Pod", "web", namespace), until=is_ready)
    assert urllib3.request("GET", f"http://{pod['status']['podIP']}:8080").data == b"hello"
    assert "Serving HTTP" in sandbox.kubectl("logs", "-n", namespace, "web").stdout

    sandbox.api.delete("Pod", "web", namespace)
    sandbox.wait_for(lambda: not sandbox.api.exists("Pod", "web", namespace))
    assert (tmp_path / "index.html").read_text() == "hello"
