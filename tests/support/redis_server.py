"""A real `redis-server` on a loopback port. Import the `redis_server` fixture into a conftest to use it."""

import shutil
import signal
import socket
import subprocess
import time

import pytest

PASSWORD = "redis-test-password"


class RedisServer:
    """`admin` is a redis-py client, for looking behind the scenes."""

    def __init__(self, program, directory):
        self._command = [program, "--bind", "127.0.0.1", "--save", "", "--dir", str(directory)]
        self._command += ["--requirepass", PASSWORD]
        for _ in range(5):  # Another test may take the port first.
            with socket.create_server(("127.0.0.1", 0)) as probe:
                self.port = probe.getsockname()[1]
            if self._launch():
                break
        else:
            pytest.fail("redis-server did not start")
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
        self.admin = pytest.importorskip("redis").Redis.from_url(self.url)

    def _launch(self):
        self._process = subprocess.Popen([*self._command, "--port", str(self.port)], stdout=subprocess.PIPE)
        if any(b"ready to accept connections" in line.lower() for line in self._process.stdout):
            return True
        self.kill()
        return False

    def kill(self):
        self._process.kill()
        self._process.wait()
        self._process.stdout.close()

    def restart(self):
        """Starts an empty server on the same port."""
        self.kill()
        for _ in range(50):
            if self._launch():
                return
            time.sleep(0.1)
        pytest.fail("redis-server did not start again")

    def freeze(self):
        """Connections stay open and are accepted, and nothing is answered."""
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)


@pytest.fixture
def redis_server(tmp_path):
    pytest.importorskip("redis", reason="the redis extra is not installed")
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if program is None:
        pytest.skip("neither redis-server nor valkey-server is installed")
    server = RedisServer(program, tmp_path)
    yield server
    server.admin.close()
    server.kill()
