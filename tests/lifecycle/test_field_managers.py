from readyby.lifecycle.field_managers import count_writers, is_hand_edited, taken_over

RESTART = {"f:template": {"f:metadata": {"f:annotations": {"f:kubectl.kubernetes.io/restartedAt": {}}}}}


def entry(manager, spec, operation="Update"):
    return {"manager": manager, "operation": operation, "fieldsV1": {"f:spec": spec}}


OURS = entry("readyby", {"f:selector": {}}, "Apply")


def test_scaling_and_restarting_are_no_hand_edits():
    entries = [
        OURS,
        entry("readyby", {"f:replicas": {}}),
        entry("kubectl", {"f:replicas": {}}),
        entry("kubectl-rollout", RESTART),
    ]
    assert count_writers(entries) == ("kubectl",)
    assert not is_hand_edited(entries)


def test_a_hand_edit_becomes_ours_to_remove_but_the_count_never_does():
    reloader = entry("reloader", {"f:template": {}})
    entries = [OURS, entry("kubectl-edit", {"f:paused": {}, "f:replicas": {}}), reloader]
    assert is_hand_edited(entries)
    assert taken_over(entries, "apps/v1", from_everyone=False) == [
        entry("readyby", {"f:selector": {}, "f:paused": {}}, "Apply"),
        reloader,
    ]
    assert entry("readyby", {"f:selector": {}}, "Apply") == OURS
