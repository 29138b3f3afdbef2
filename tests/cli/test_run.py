import pytest


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--listen=8080"], "HOST:PORT"),
        (["--namespace=a,b"], "repeat the flag"),
        (["--leader-elect"], "--lease-namespace"),
        (["--prometheus-url=prometheus:9090"], "http://"),
        (["--prometheus-url=http://127.0.0.1:1", "--prometheus-matcher=cluster=a"], 'cluster="a"'),
        (["--prometheus-url=http://127.0.0.1:1", "--prometheus-header=X-Scope-OrgID"], "NAME=VALUE"),
        (["--toleration=gpu"], "is not a toleration"),
        ([], "set KUBECONFIG"),
    ],
)
def test_bad_settings_get_a_sentence(readyby, monkeypatch, tmp_path, flags, words):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setattr("readyby.cli.run.configure_logging", lambda *_: None)
    ran = readyby("run", *flags)
    assert ran.status == 2 and words in ran.stderr
