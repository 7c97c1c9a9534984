import pytest

from tests.policies.helpers import Gate, Seen
from tests.support.replies import chat
from vernllm.testing import FakeClock


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def events():
    return Seen()


@pytest.fixture
def make(client, server, clock, events):
    """Makes a client of either kind on `server`, with the fake clock, that records its events."""
    return lambda target=None, **options: client(
        target or chat(server), **{"clock": clock, "on_event": events, **options}
    )


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
def gate():
    """Makes server steps that wait to be opened. Any left shut are opened after the test."""
    gates = []

    def make(step):
        gates.append(Gate(step))
        return gates[-1]

    yield make
    for each in gates:
        each.open()
