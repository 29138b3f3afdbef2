"""A batch client that can be stopped at any moment, and goes on where it stopped. It needs only Python.

    python batch_client.py http://assistant:8000 requests.jsonl results.jsonl

Both files are in the format of OpenAI's Batch API. The results are its only state, so keep them on a volume.
OPENAI_API_KEY is sent if it is set.
"""

import argparse
import http.client
import json
import os
import signal
import sys
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

LOW_PRIORITY = 100  # lower goes first, and users' requests have 0. vLLM needs --scheduling-policy priority
REQUEST_SECONDS = 3600
LONGEST_PAUSE_SECONDS = 60
MOST_TRIES = 60


def finished_ids(results: Path) -> set[str]:
    """Also cuts off a line that was being written when the last run was killed."""
    ids, length = set(), 0
    with results.open("a+b") as file:
        file.seek(0)
        for line in file:
            if line.endswith(b"\n"):
                ids.add(json.loads(line)["custom_id"])
                length += len(line)
        file.truncate(length)
    return ids


def ask(server: str, request: dict) -> dict:
    """Waits out a busy or absent server. A request that is itself wrong gets its error as its result."""
    headers = {"Content-Type": "application/json", "X-Readyby-No-Overflow": "true"}
    if key := os.environ.get("OPENAI_API_KEY"):
        headers["Authorization"] = f"Bearer {key}"
    body = json.dumps(request["body"] | {"priority": LOW_PRIORITY, "stream": False}).encode()
    call = urllib.request.Request(server + request["url"], body, headers)
    for tries in range(MOST_TRIES):
        try:
            with urllib.request.urlopen(call, timeout=REQUEST_SECONDS) as response:
                answer = json.load(response)
            # A replica that is stopping answers 200, with nothing in it.
            if all(choice.get("finish_reason") != "abort" for choice in answer.get("choices", ())):
                return {"status_code": response.status, "body": answer}
            problem = "the replica is stopping"
        except urllib.error.HTTPError as error:
            problem = f"{error.code} {error.read().decode(errors='replace')}"
            if error.code in (400, 413, 422):
                return {"status_code": error.code, "body": {"error": problem}}
            if error.code < 500 and error.code != 429:
                break  # a wrong key or model would fail every request
        except (OSError, http.client.HTTPException, ValueError) as error:
            problem = str(error)
        time.sleep(min(2**tries, LONGEST_PAUSE_SECONDS))
    raise RuntimeError(f"{request['custom_id']}: {problem}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("server")
    parser.add_argument("requests", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--concurrency", type=int, default=8, help="keep it well below one replica's batch")
    arguments = parser.parse_args()
    # Leaving at once closes the connections, and vLLM then drops the requests: users get the room back now.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(128 + signal.SIGTERM))

    server, done = arguments.server.rstrip("/").removesuffix("/v1"), finished_ids(arguments.results)
    print(f"{len(done)} requests were done before", flush=True)
    lock = threading.Lock()
    with arguments.requests.open(encoding="utf-8") as lines, arguments.results.open("a", encoding="utf-8") as results:

        def next_request() -> dict | None:
            with lock:
                requests = (json.loads(line) for line in lines if line.strip())
                return next((request for request in requests if request["custom_id"] not in done), None)

        def work() -> None:
            try:
                while request := next_request():
                    result = {"custom_id": request["custom_id"], "response": ask(server, request)}
                    with lock:
                        print(json.dumps(result), file=results, flush=True)
            except Exception as error:
                print(f"stopped: {error!r}", file=sys.stderr, flush=True)
                os._exit(1)

        with ThreadPoolExecutor(arguments.concurrency) as workers:
            for _ in range(arguments.concurrency):
                workers.submit(work)
    print("all done")


if __name__ == "__main__":
    main()
