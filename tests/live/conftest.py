"""One sandbox for all the live tests of a worker, and a fresh namespace for each test."""

import re
import uuid

import pytest

from sandbox.cluster import Sandbox


@pytest.fixture(scope="session")
def sandbox():
    with Sandbox(engine={"SANDBOX_WARM_UP_SECONDS": 1, "SANDBOX_BACKOFF_SECONDS": 2}) as running:
        yield running


@pytest.fixture
def namespace(sandbox, request):
    words = re.sub("[^a-z0-9]+", "-", request.node.name.lower().removeprefix("test_"))[:24].strip("-")
    name = sandbox.create_namespace(f"t-{words}-{uuid.uuid4().hex[:5]}")
    yield name
    # A test of an outage that failed half-way must not take the later tests with it.
    for component in sandbox.components.values():
        if not component.running:
            component.start()
    sandbox.delete_namespace(name)
