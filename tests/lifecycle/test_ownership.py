import pytest

from readyby.lifecycle.ownership import Ownership, ownership
from tests.builders import resource_of

LABELS = {"readyby.dev/llmdeployment": "assistant", "readyby.dev/role": "server"}
PLAN = {"readyby.dev/plan": "{}"}


@pytest.mark.parametrize(
    ("labels", "annotations", "owner", "expected"),
    [
        ({}, {}, ("LLMDeployment", "assistant", "uid-1"), Ownership.OURS),
        (LABELS, PLAN, None, Ownership.ORPHAN),
        (LABELS, PLAN, ("LLMDeployment", "assistant", "uid-before-the-restore"), Ownership.ORPHAN),
        (LABELS, PLAN, ("Rollout", "assistant", "uid-2"), Ownership.FOREIGN),
        (LABELS, {}, None, Ownership.FOREIGN),
        ({}, PLAN, None, Ownership.FOREIGN),
        (LABELS | {"readyby.dev/llmdeployment": "other"}, PLAN, None, Ownership.FOREIGN),
    ],
)
def test_only_a_marked_child_with_no_live_owner_is_adopted(labels, annotations, owner, expected):
    owners = [dict(zip(("kind", "name", "uid"), owner, strict=True))] if owner else []
    child = {
        "kind": "Deployment",
        "metadata": {"labels": labels, "annotations": annotations, "ownerReferences": owners},
    }
    assert ownership(child, resource_of().metadata) is expected
