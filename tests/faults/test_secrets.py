"""No credential leaves the library in any form, even when the server echoes it."""

import contextlib
import logging
import pickle
import traceback
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from tests.faults.outcomes import ask, failure
from tests.faults.peers import CHUNKED, Peer, answer, chunked, head, payload, sized, then
from tests.support.asking import both_ways
from tests.support.protocols import ANTHROPIC, BEDROCK, CHAT, GEMINI, RESPONSES, Call, encode, every_protocol
from vernllm import LLMError, define_tool

SECRET = "zq7Kx2Vw9Lm4/Rt8Yb3+Nc6Hd1Jf5Pg0"
KEY_VARIABLES = (
    "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY", "GEMINI_API_KEY",
    "AWS_BEARER_TOKEN_BEDROCK", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN",
)  # fmt: skip
CHOOSE = define_tool(
    "choose", {"type": "object", "properties": {"a": {"enum": ["b"]}}, "additionalProperties": False}
)


class Witness:
    """Everything that a client lets out: errors, events, log records and cache entries."""

    def __init__(self, caplog):
        caplog.set_level(logging.DEBUG)
        self._caplog, self._seen = caplog, []
        observers = dict.fromkeys(("on_event", "on_usage", "on_usage_failure"), self.note)
        self.options = {**observers, "cache": self, "log_content": True, "capture_requests": True}

    def get(self, key):
        return None

    def set(self, key, value, ttl):
        self.note((key, value))

    def delete(self, key):
        pass

    def note(self, thing):
        self._seen.append(repr(thing))
        if isinstance(thing, LLMError):
            self._seen += [
                *traceback.format_exception(thing),
                repr(pickle.dumps(thing)),
                repr(thing.to_dict()),
            ]
        if isinstance(thing, BaseException):
            for link in filter(None, (thing.__cause__, thing.__context__)):
                self.note(link)

    def watch(self, llm, stream):
        try:
            (llm.streamed if stream else llm.cached_call)("Hello?", tools=[CHOOSE], ttl=60)
        except LLMError as error:
            self.note(error)

    def leaks(self):
        """Either end of the secret counts, since a cut leaves one."""
        seen, self._seen = [*self._seen, self._caplog.text], []
        self._caplog.clear()
        ends = SECRET[:8].lower(), SECRET[-8:].lower()
        return [text for text in seen if any(end in text.lower() for end in ends)]


@pytest.fixture
def witness(caplog):
    return Witness(caplog)


def echoes(protocol, stream):
    def saying(*parts):
        return sized(payload(protocol, stream, *parts))

    def refusing(message):
        return sized(encode(protocol.error_value(message)), status="401 Unauthorized")

    key, padded = SECRET.encode(), "x" * 485 + SECRET
    return {
        "an error": refusing(f"Wrong key: {SECRET}"),
        "an error at the cut": refusing(padded),
        "an error, quoted for a URL": refusing(quote(SECRET, safe="")),
        "an error, escaped for JSON": sized(b'{"sent":"%b"' % key.replace(b"/", b"\\/"), status="400 Bad"),
        "an error that breaks off": then(sized(b"Wrong key: " + key, status="500 Oops")[:-9], Peer.close),
        "an error inside a 200": sized(encode(protocol.error_value(padded))),
        "an error event": chunked([*protocol.frames("a")[:1], protocol.frame(protocol.error_event(padded))]),
        "a page": sized(b"<html>\xff%b</html>" % key),
        "bad UTF-8": sized(payload(protocol, stream, f"{SECRET}\u00e5").replace(b"\xc3", b"\xff")),
        "text": saying(SECRET),
        "text at the log's cut": saying("x" * 785 + SECRET),
        "a tool's name": saying(Call(SECRET)),
        "a tool's name at the cut": saying(Call("x" * 85 + SECRET)),
        "a call's id": saying(Call("choose", "{}", SECRET), Call("choose", "{}", SECRET)),
        "an argument": saying(Call("choose", f'{{"a":"{SECRET}"}}')),
        "an argument's name": saying(Call("choose", f'{{"{SECRET}":1}}')),
        **{
            f"an argument after {size} characters": saying(Call("choose", f'{{"a":"{"x" * size}{SECRET}"}}'))
            for size in (25, 45, 65, 85, 105, 185, 285)
        },
        "arguments at the feedback's cut": saying(Call("choose", f'"{"x" * 1985}{SECRET}"')),
    }


def echoes_in_http():
    key, body = SECRET.encode(), CHAT.body("ok")
    return {
        "the reason phrase": sized(b"", status=f"401 {SECRET}"),
        "a bad status line": key + b"\r\n\r\n",
        "a bad header": sized(body, f"bad {SECRET}"),
        "a bad chunk": CHUNKED + key[:20] + b"\r\n",
        "a header of a success": sized(body, f"x-request-id: {SECRET}", f"x-echo: {SECRET}"),
        "the request id": sized(b"", f"x-request-id: {SECRET}", status="500 Oops"),
        "the content type": sized(b"<html>", f"content-type: {SECRET}"),
        "the encoding": sized(body, f"content-encoding: {SECRET}"),
        "a redirect": sized(b"", f"location: /?key={SECRET}", status="302 Found"),
        "a long page at its cut": then(head() + b" " * (2**20 - 15) + key, Peer.close),
    }


def test_the_witness_sees_text_that_is_no_credential(connect, raw, witness):
    llm = connect(**witness.options)
    for step, places in (answer(CHAT, SECRET), 2), (sized(SECRET.encode(), status="400 Bad"), 4):
        raw.script(step)
        witness.watch(llm, False)
        assert len(witness.leaks()) >= places


@every_protocol
@both_ways
def test_a_key_echoed_in_a_reply_is_hidden(connect, raw, witness, protocol, stream):
    llm = connect(protocol.provider(raw.url, api_key=SECRET), **witness.options)
    leaked = []
    for name, step in echoes(protocol, stream).items():
        raw.script(step)
        witness.watch(llm, stream)
        leaked += [name] * bool(witness.leaks())
    assert not leaked


def test_a_key_echoed_in_http_itself_is_hidden(connect, raw, witness, parser):
    llm = connect(CHAT.provider(raw.url, api_key=SECRET), **witness.options)
    for name, step in echoes_in_http().items():
        raw.script(step)
        witness.watch(llm, False)
        assert not witness.leaks(), name


def aws_credentials(token):
    frozen = SimpleNamespace(access_key="AKIDEXAMPLE", secret_key="never-sent", token=token)
    return {
        "api_key": None,
        "region": "us-east-1",
        "credentials": SimpleNamespace(get_frozen_credentials=lambda: frozen),
    }


QUOTED = quote(SECRET, safe="")
SOURCES = {
    "fixed": lambda url: CHAT.provider(url, api_key=SECRET),
    "rotating": lambda url: GEMINI.provider(url, api_key=lambda: SECRET),
    "header": lambda url: ANTHROPIC.provider(url, headers={"X-Gateway-Auth": f"Bearer {SECRET}"}),
    "query": lambda url: RESPONSES.provider(f"{url}/v1?code={QUOTED}"),
    "password": lambda url: CHAT.provider(url.replace("://", f"://ada:{QUOTED}@")),
    "session token": lambda url: BEDROCK.provider(url, **aws_credentials(SECRET)),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_kind_of_credential_is_hidden_through_retries_and_fallback(connect, raw, witness, source):
    def repeat_request(peer):
        sent = [peer.request.path, *(value for value in peer.request.headers.values() if SECRET in value)]
        return sized(f"{SECRET} {sent}".encode(), status="503 Unavailable")

    provider = SOURCES[source](raw.script(repeat_request).url)
    llm = connect(provider, fallback=[provider], max_retries=1, base_delay=0.001, **witness.options)
    error = failure(llm)
    assert (error.code, len(error.attempts)) == ("fallback_exhausted", 4)
    assert "[redacted]" in error.errors[0].message
    for thing in error, provider, provider.auth, llm.llm:
        witness.note(thing)
    for holder in provider, llm.llm:
        with contextlib.suppress(TypeError, AttributeError, pickle.PicklingError):
            witness.note(pickle.dumps(holder))
    assert not witness.leaks()


def test_a_key_in_a_call_s_own_headers_is_hidden(connect, raw, witness):
    raw.script(sized(SECRET.encode(), status="403 Forbidden"))
    witness.note(failure(connect(**witness.options), extra_headers={"x-api-key": SECRET}))
    assert not witness.leaks()


def test_a_session_token_that_is_no_header_value_is_refused_unquoted(connect, raw, witness):
    error = failure(connect(BEDROCK.provider(raw.url, **aws_credentials(f"{SECRET}\nx"))))
    witness.note(error)
    assert (error.code, witness.leaks(), raw.peers) == ("invalid_request", [], [])


@every_protocol
@both_ways
def test_no_prompt_or_output_is_logged_by_default(connect, raw, caplog, protocol, stream):
    caplog.set_level(logging.DEBUG)
    raw.script(
        sized(payload(protocol, stream, "PRIVATE\u00e5").replace(b"\xc3", b"\xff")),
        CHUNKED + b"data: PRIVATE\r\n",
        answer(protocol, "PRIVATE", Call("choose", '{"a":"PRIVATE"}')),
    )
    failure(connect(max_retries=2, base_delay=0.001), stream, tools=[CHOOSE], system_prompt="PRIVATE")
    assert len(raw.requests) == 3 or stream
    assert "PRIVATE" not in caplog.text


@every_protocol
def test_a_key_from_the_environment_never_goes_to_a_base_url(connect, raw, protocol, monkeypatch):
    for name in KEY_VARIABLES:
        monkeypatch.setenv(name, SECRET)
    raw.script(answer(protocol, "ok"))
    assert ask(connect(protocol.provider(raw.url, api_key=None))).content == "ok"
    assert SECRET not in repr(raw.requests)
