import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from readyby.api import names
from readyby.cluster import kinds
from readyby.cluster.cache import Cache
from readyby.controller.children import Children
from readyby.controller.rendered import RenderedWorkload
from readyby.manifests.children import render
from tests.builders import record_of, resource_of

TWO_NODES = {"gpu": {"type": "H100-80GB", "perNode": 1}, "sizing": {"tensorParallelSize": 1, "pipelineParallelSize": 2}}


def stored(resource, annotations):
    body = render(resource, record_of(resource))[0]
    body["metadata"] |= {"uid": body["kind"], "resourceVersion": "1"}
    body["metadata"]["annotations"] |= annotations
    return body


@pytest.mark.parametrize(("suspend", "written"), [(False, [("Deployment", 3)]), (True, [])])
def test_a_handover_keeps_scaling_through_a_bad_edit_and_a_restart(suspend, written):
    client = AsyncMock(**{"patch.return_value": {"metadata": {"resourceVersion": "2"}}})
    cache = Cache(client, [], read_nodes=False, on_change=lambda _: None, on_error=lambda: None)
    cache.remember(kinds.DEPLOYMENT, stored(resource_of(), {}))
    cache.remember(kinds.LEADER_WORKER_SET, stored(resource_of(**TWO_NODES), {names.HANDOVER_ANNOTATION: "3"}))
    context, events = SimpleNamespace(client=client, cache=cache), AsyncMock()
    edited = resource_of(gpu={"type": "no such GPU"}, suspend=suspend)

    workload = RenderedWorkload(context, events, Children(context, events, edited.metadata), lambda: None)
    asyncio.run(workload.sync(edited, take_edits=False))

    calls = [call.args for call in client.patch.call_args_list]
    assert [(ref.kind.name, patch["spec"]["replicas"]) for ref, patch, _ in calls] == written
