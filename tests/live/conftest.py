"""One sandbox for all the live tests of a worker, and a fresh namespace for each test."""

import re
import uuid

import pytest

from sandbox.cluster import Sandbox
from tests.live.llm import Llm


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


@pytest.fixture(scope="session")
def crd(sandbox):
    sandbox.install_crd()


@pytest.fixture(scope="session")
def _launch(sandbox, crd):
    return lambda *args, **options: sandbox.start_operator(["--tick-seconds=1", *args], **options)


@pytest.fixture(scope="session")
def _shared_operator(_launch):
    return _launch(wait=False)


@pytest.fixture
def operator(_shared_operator):
    """The operator that most tests share. A test may stop it. No pass may fail with a bug meanwhile."""
    if not _shared_operator.running:
        _shared_operator.start()
    _shared_operator.wait_until_ready()
    logged_before = len(_shared_operator.log)
    yield _shared_operator
    assert "Traceback" not in _shared_operator.log[logged_before:]


@pytest.fixture
def start_operator(_shared_operator, _launch):
    """Starts an operator with flags of the test's own, in place of the shared one."""
    _shared_operator.kill()
    started = []

    def start(*args, **options):
        started.append(_launch(*args, **options))
        return started[-1]

    yield start
    for each in started:
        each.kill()
        assert "Traceback" not in each.log


@pytest.fixture
def llm(sandbox, namespace, crd):
    """An LLMDeployment named assistant, not yet applied."""
    return Llm(sandbox, namespace)
