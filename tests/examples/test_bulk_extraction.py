import asyncio
import itertools
import json
import signal
import subprocess
import sys

import pytest

from tests.examples.programs import command, load, run
from vernllm import AsyncVernLLM, LLMError, RateLimit
from vernllm.testing import FakeProvider, http_error

INVOICE = {"number": "INV-1", "total": 12.5, "currency": "EUR"}
DOCUMENTS = [(n, f"Document {n}") for n in range(30)]


def records_of(output):
    return sorted(map(json.loads, output.splitlines()), key=lambda record: record["line"])


def test_the_program_runs_offline():
    done = run("bulk_extraction.py")
    assert (done.returncode, len(records_of(done.stdout))) == (0, 40)
    assert records_of(done.stdout)[0] == {"line": 1, "source": "provider", "invoice": INVOICE}
    assert "40/40" in done.stderr


def test_a_bad_document_fails_alone(tmp_path):
    (path := tmp_path / "in.txt").write_bytes(b"\xef\xbb\xbfHello\r\n\r\nINV-1 for 12.50 EUR\r\n")
    done = run("bulk_extraction.py", "--input", path)
    assert [(record["line"], record["source"]) for record in records_of(done.stdout)] == [
        (1, "failed"),
        (3, "provider"),
    ]
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, "1 extracted, 0 from the cache, 1 failed.")


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_an_interrupted_run_resumes_without_paying_twice(server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    arguments, numbers = (
        ("openai-chat:m", "--workers", 4, "--cache", tmp_path / "c.sqlite"),
        itertools.count(1),
    )

    def answer(request):
        if next(numbers) == 10:
            first.send_signal(signal.SIGINT)
        return {"choices": [{"message": {"content": json.dumps(INVOICE)}, "finish_reason": "stop"}]}

    server.script(answer)
    first = subprocess.Popen(
        command("bulk_extraction.py", *arguments),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A shell's background jobs, such as this test may be, ignore SIGINT and pass that on.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert b"Interrupted" in first.communicate(timeout=60)[1]
    paid = len(server.requests)
    assert 10 <= paid < 40

    second = run("bulk_extraction.py", *arguments)
    assert [record["invoice"] for record in records_of(second.stdout)] == [INVOICE] * 40
    assert f"{40 - paid} extracted, {paid} from the cache" in second.stderr
    assert len({request.body for request in server.requests}) == len(server.requests) == 40


def test_the_rate_limit_holds():
    fake, records = FakeProvider(then=INVOICE), []
    llm = AsyncVernLLM(fake, rate_limit=RateLimit(requests_per_minute=10, max_queue_wait=None))
    asyncio.run(load("bulk_extraction.py").extract_all(llm, DOCUMENTS, records.append, 4))
    assert (len(records), fake.clock.now()) == (30, pytest.approx(120, abs=1))


def test_an_error_that_would_meet_every_document_ends_the_run():
    fake = FakeProvider(INVOICE, then=http_error(401))
    with pytest.raises(LLMError, match="authentication"):
        asyncio.run(load("bulk_extraction.py").extract_all(AsyncVernLLM(fake), DOCUMENTS, id, 4))
    assert len(fake.requests) <= 5
