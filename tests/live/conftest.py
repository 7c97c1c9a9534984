"""Sets up llama.cpp and a small model under .cache/live, and runs the server for the length of the tests."""

import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import httpx
import pytest

HERE = Path(__file__).parent
CACHE = HERE.parent.parent / ".cache" / "live"
MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"  # The 135M model never calls a tool.
STARTUP_SECONDS = 120


def server_program():
    installed = CACHE / "llama" / "bin" / "llama-server"
    if found := shutil.which(installed) or shutil.which("llama-server"):
        return found
    conda = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
    if conda is None:
        pytest.fail("the live tests need llama-server on PATH, or micromamba, mamba or conda to install it")
    channel = ["--override-channels", "-c", "conda-forge"]
    subprocess.run([conda, "create", "-qy", "-p", CACHE / "llama", *channel, "llama.cpp=*=cpu*"], check=True)
    return installed


def model_file():
    converted = CACHE / "smollm2-360m.gguf"
    if not converted.exists():
        from huggingface_hub import hf_hub_download

        from tests.live.to_gguf import convert

        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            for name in ("config.json", "tokenizer.json", "model.safetensors"):
                hf_hub_download(MODEL, name, local_dir=folder)
            convert(Path(folder), Path(folder, converted.name))
            Path(folder, converted.name).rename(converted)
    return converted


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_ready(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False).status_code == 200
    except httpx.TransportError:
        return False


@pytest.fixture(scope="session")
def llama_url():
    CACHE.mkdir(parents=True, exist_ok=True)
    port, log = free_port(), CACHE / "server.log"
    command = [server_program(), "-m", model_file(), "--host", "127.0.0.1", "--port", str(port)]
    command += [
        "-t",
        "1",
        "-tb",
        "1",
        "-c",
        "2048",
        "-np",
        "1",
        "--jinja",
        "--chat-template-file",
        HERE / "tools.jinja",
    ]
    url = f"http://127.0.0.1:{port}"
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            gives_up_at = time.monotonic() + STARTUP_SECONDS
            while not is_ready(url):
                assert process.poll() is None, f"llama-server exited; see {log}"
                assert time.monotonic() < gives_up_at, f"llama-server did not start; see {log}"
                time.sleep(0.2)
            yield url
        finally:
            process.kill()  # On SIGTERM it first finishes whatever it is generating.
