import pytest

from sandbox.folder import claim_folder
from sandbox.kubelet.environment import command_of
from sandbox.network import Network
from sandbox.settings import Settings
from sandbox.waiting import WaitTimeout, wait_for


def test_a_wait_that_fails_reports_what_it_last_saw():
    with pytest.raises(WaitTimeout, match=r"for five replicas; last saw \{'ready': 3\}"):
        wait_for(lambda: {"ready": 3}, 0, until=lambda status: status["ready"] == 5, what="five replicas")
    with pytest.raises(WaitTimeout, match="KeyError"):
        wait_for(lambda: {}["status"], 0)


def test_two_networks_share_no_address_or_port():
    first, second = Network(), Network()
    assert not first.pods.overlaps(second.pods) and not first.services.overlaps(second.services)
    assert len({network.free_port() for network in (first, second) for _ in range(10)}) == 20
    first.release(), second.release()


def test_a_folder_is_cleared_only_if_a_finished_sandbox_left_it(tmp_path):
    with claim_folder(tmp_path / "state") as folder:
        (folder / "etcd.log").touch()
        with pytest.raises(RuntimeError, match="already running"), claim_folder(folder):
            pass
    assert (folder / "etcd.log").exists()
    with pytest.raises(RuntimeError, match="not a sandbox's"), claim_folder(tmp_path):
        pass
    with claim_folder(folder):
        assert not (folder / "etcd.log").exists()


def test_a_command_expands_variables_as_kubernetes_does():
    container = {"image": "vllm/vllm-openai:latest", "args": ["$(MODEL)", "$$(MODEL)", "$(UNSET)", "$MODEL"]}
    assert command_of(container, {"MODEL": "m"}) == ["vllm", "serve", "m", "$(MODEL)", "$(UNSET)", "$MODEL"]


@pytest.mark.parametrize("text", ["", "fast", "-1", "nan", "inf", "0"])
def test_a_bad_setting_is_named(text):
    with pytest.raises(ValueError, match="SANDBOX_SPEED"):
        Settings.from_env({"SANDBOX_SPEED": text})
