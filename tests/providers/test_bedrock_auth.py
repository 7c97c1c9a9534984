"""Bedrock's addresses and credentials, with botocore as the oracle."""

import asyncio
import datetime
import re
import ssl
import sys
import threading
from urllib.parse import urlsplit

import botocore.session
import pytest
import trustme
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials, DeferredRefreshableCredentials
from botocore.exceptions import ClientError

from tests.support.request_matrix import QUESTION, REJECTION, REQUESTS, sent
from vernllm import AsyncVernLLM, LLMError
from vernllm.providers import Bedrock

MODEL = "us.amazon.nova-pro-v1:0"
ARN = "arn:aws:bedrock:eu-west-3:000000000000:application-inference-profile/abc"
KEYS = ("AKIDEXAMPLE", "dummy/secret+key")
ANSWER = {"output": {"message": {"content": [{"text": "Hi"}]}}, "stopReason": "end_turn"}


@pytest.fixture(scope="module")
def sdk_session():
    return botocore.session.get_session()


@pytest.fixture
def ambient(monkeypatch):
    for name, value in zip(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), KEYS, strict=True):
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("AWS_REGION", "us-west-2")


def sent_by_sdk(server, session, model, stream, **options):
    sdk = session.create_client("bedrock-runtime", "us-west-2", endpoint_url=server.url + "/base", **options)
    with pytest.raises(ClientError):
        (sdk.converse_stream if stream else sdk.converse)(
            modelId=model, messages=[{"role": "user", "content": [{"text": QUESTION}]}]
        )
    sdk.close()
    return server.requests[-1]


def scope_of(received):
    return re.sub(r"\d{8}/|Signature=.*", "", received.headers["authorization"])


def signature_of(received, credentials, region="us-west-2"):
    """The signature that botocore computes for a request as it arrived."""
    names = re.search("SignedHeaders=(.*),", received.headers["authorization"])[1].split(";")
    url = f"http://{received.headers['host']}{received.path}"
    request = AWSRequest("POST", url, {name: received.headers[name] for name in names}, received.body)
    request.context["timestamp"] = received.headers["x-amz-date"]
    signer = SigV4Auth(credentials, "bedrock", region)
    return signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)


@pytest.mark.parametrize(("model", "stream", "token"), [(MODEL, False, None), (ARN, True, "dummy-token")])
def test_address_and_signature_are_botocores(client, server, sdk_session, model, stream, token):
    credentials = Credentials(*KEYS, token)
    llm = client(Bedrock(model, region="us-west-2", credentials=credentials, base_url=server.url + "/base"))
    ours = [sent(llm, server, REQUESTS["text"], stream=stream) for _ in range(2)]
    keys = {"aws_access_key_id": KEYS[0], "aws_secret_access_key": KEYS[1], "aws_session_token": token}
    theirs = sent_by_sdk(server, sdk_session, model, stream, **keys)
    for request in (*ours, theirs):
        assert request.headers["authorization"].endswith(f"={signature_of(request, credentials)}")
        assert scope_of(request) == scope_of(theirs)
        assert (request.path, request.headers.get("x-amz-security-token")) == (theirs.path, token)


def test_a_query_in_the_base_url_is_signed(client, server):
    provider = Bedrock(
        MODEL, region="us-west-2", credentials=Credentials(*KEYS), base_url=server.url + "?b=2&a-1=&a=1"
    )
    request = sent(client(provider), server, REQUESTS["text"])
    assert request.headers["authorization"].endswith(signature_of(request, Credentials(*KEYS)))


def test_a_bearer_key_wins_and_is_sent_as_botocore_sends_it(client, server, new_server, monkeypatch, ambient):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "dummy-bearer-key")
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", server.url + "/base")
    ours = sent(client(Bedrock(MODEL)), server, REQUESTS["text"])
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    secure = new_server(REJECTION, tls=context)  # botocore sends a bearer key only over TLS.
    with authority.cert_pem.tempfile() as bundle:
        theirs = sent_by_sdk(secure, botocore.session.get_session(), MODEL, False, verify=bundle)
    assert (ours.path, ours.headers["authorization"]) == (theirs.path, theirs.headers["authorization"])


@pytest.mark.parametrize("region", ["us-east-1", "us-gov-west-1", "cn-north-1", "eusc-de-east-1"])
def test_the_endpoint_of_a_region_is_botocores(sdk_session, region):
    sdk = sdk_session.create_client(
        "bedrock-runtime", region, aws_access_key_id="a", aws_secret_access_key="b"
    )
    assert Bedrock(MODEL, region=region, api_key="key").endpoint == sdk.meta.endpoint_url


def test_where_the_region_comes_from(monkeypatch, tmp_path):
    def region(model=MODEL, **options):
        return urlsplit(Bedrock(model, **options).endpoint).hostname.split(".")[1]

    with pytest.raises(LLMError, match="AWS_REGION"):
        region()
    (tmp_path / "config").write_text("[default]\nregion = sa-east-1\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    assert region() == "sa-east-1"
    monkeypatch.setenv("AWS_DEFAULT_REGION", "ap-south-1")
    assert region() == "ap-south-1"
    monkeypatch.setenv("AWS_REGION", "us-west-2")
    assert (region(), region(ARN), region(ARN, region="us-east-2")) == ("us-west-2", "eu-west-3", "us-east-2")
    session = botocore.session.get_session()
    session.set_config_variable("region", "ca-central-1")
    assert region(credentials=session) == "ca-central-1"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"region": "example.com/"}, "region must be"),
        ({"region": "us-east-1", "credentials": KEYS}, "credentials must be"),
        ({"region": "us-east-1", "credentials": Credentials(*KEYS), "api_key": "key"}, "not both"),
    ],
)
def test_bad_settings_raise_at_construction(options, message):
    with pytest.raises(LLMError, match=message):
        Bedrock(MODEL, **options)


def test_a_model_name_cannot_change_the_path(client, server):
    llm = client(Bedrock(MODEL, base_url=server.url))
    assert (
        sent(llm, server, {**REQUESTS["text"], "model": "../a?b#c"}).path == "/model/..%2Fa%3Fb%23c/converse"
    )
    with pytest.raises(LLMError, match="not a model id"):
        llm.call(QUESTION, model="..")


def test_ambient_credentials_go_only_to_the_ambient_address(client, server, monkeypatch, ambient):
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", server.url)
    request = sent(client(Bedrock(MODEL)), server, REQUESTS["text"])
    assert request.headers["authorization"].endswith(signature_of(request, Credentials(*KEYS)))
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "dummy-bearer-key")
    assert (
        "authorization"
        not in sent(client(Bedrock(MODEL, base_url=server.url)), server, REQUESTS["text"]).headers
    )
    given = Bedrock(MODEL, base_url=server.url, credentials=botocore.session.get_session())
    assert KEYS[0] in sent(client(given), server, REQUESTS["text"]).headers["authorization"]


def test_missing_credentials_say_where_to_put_them(client, server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", server.script(REJECTION).url)
    with pytest.raises(LLMError, match=r"AWS_BEARER_TOKEN_BEDROCK.*AWS_ACCESS_KEY_ID") as raised:
        client(Bedrock(MODEL, region="us-east-1")).call(QUESTION)
    assert (raised.value.code, server.requests) == ("authentication", [])


def test_only_signing_needs_botocore(monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    assert Bedrock(MODEL, region="us-east-1", api_key="key").auth is not None
    with pytest.raises(LLMError, match=r"vernllm\[bedrock\]"):
        Bedrock(MODEL, region="us-east-1")


def refreshing(lifetime, before_each=lambda: None):
    """Credentials whose token counts the refreshes."""
    tokens = iter(range(100))

    def refresh():
        before_each()
        expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=lifetime)
        token = f"token-{next(tokens)}"
        return {
            "access_key": KEYS[0],
            "secret_key": KEYS[1],
            "token": token,
            "expiry_time": expiry.isoformat(),
        }

    return DeferredRefreshableCredentials(refresh, "test")


@pytest.mark.parametrize(("lifetime", "distinct"), [(3600, 1), (20, 3)])
def test_credentials_are_reused_unless_about_to_expire(client, server, lifetime, distinct):
    llm = client(Bedrock(MODEL, region="us-east-1", credentials=refreshing(lifetime), base_url=server.url))
    assert (
        len({sent(llm, server, REQUESTS["text"]).headers["x-amz-security-token"] for _ in range(3)})
        == distinct
    )


def test_refreshing_does_not_block_the_event_loop(server):
    server.script(ANSWER)

    async def main():
        loop = asyncio.get_running_loop()

        def wait_for_the_loop():
            has_run = threading.Event()
            loop.call_soon_threadsafe(has_run.set)
            assert has_run.wait(5)

        credentials = refreshing(20, wait_for_the_loop)
        async with AsyncVernLLM(
            Bedrock(MODEL, region="us-east-1", credentials=credentials, base_url=server.url)
        ) as llm:
            return [(await llm.call(QUESTION)).content for _ in range(2)]

    assert asyncio.run(main()) == ["Hi", "Hi"]
