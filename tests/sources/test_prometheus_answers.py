"""Answers that a real Prometheus would not give, from a server of the test's own."""

import contextlib
import gzip
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from readyby.api.errors import UnavailableError
from readyby.sources.prometheus import MAX_ANSWER_BYTES, Prometheus, PrometheusSettings, one_of, quoted


@contextlib.contextmanager
def answering(chunks, headers=()):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            with contextlib.suppress(OSError):
                for chunk in chunks:
                    self.wfile.write(chunk)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def dripping():
    for _ in range(600):
        time.sleep(0.05)
        yield b" "


GZIP = [("Content-Encoding", "gzip")]


def test_a_compressed_answer_is_read():
    with answering([gzip.compress(b'{"data": {"result": [{"metric": {}}]}}')], GZIP) as url:
        assert Prometheus(PrometheusSettings(url)).query("up") == [{"metric": {}}]


@pytest.mark.parametrize(
    ("chunks", "headers", "seconds", "words"),
    [
        (lambda: [gzip.compress(b" " * (MAX_ANSWER_BYTES + 1), 1)], GZIP, 60, "over 32 MiB"),
        (dripping, (), 0.5, "did not answer within"),
        (lambda: [b"<html>Sign in</html>"], (), 60, "did not answer as Prometheus does"),
    ],
)
def test_an_endless_or_foreign_answer_is_an_outage(chunks, headers, seconds, words):
    with answering(chunks(), headers) as url, pytest.raises(UnavailableError, match=words):
        Prometheus(PrometheusSettings(url, timeout_seconds=seconds)).query("up")


@given(st.text(), st.text())
def test_text_stays_one_string_and_matches_only_itself(text, other):
    assert json.loads(quoted(text)) == text
    pattern = re.compile(json.loads(one_of([text])))
    assert pattern.fullmatch(text) and bool(pattern.fullmatch(other)) == (other == text)
