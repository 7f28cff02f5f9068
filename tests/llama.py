"""A real llama.cpp server with a very small real model: good for the protocol, useless for judging answers.

Import the fixture where it is needed: `from tests.llama import llama  # noqa: F401`.
"""

import http.client
import os
import runpy
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest

from tests.servers import conda_program
from turnlog.agents.config import ModelConfig
from turnlog.service.local import free_port
from turnlog.service.local.cache import cached
from turnlog.service.local.process import Server

CONTEXT_TOKENS = 4096
_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_MODEL_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
_SHARED_TOOL = Path(__file__).resolve().parents[2] / "shared" / "tools" / "small-model"


def _downloaded_model():
    """Its folder. The files are asked for by name, since a mirror may serve them and not the repository's listing."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    try:
        paths = [hf_hub_download(_MODEL, name) for name in _MODEL_FILES]
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        pytest.skip(f"the hub does not serve {_MODEL} ({type(error).__name__}); set TURNLOG_TEST_GGUF to a chat model")
    return Path(paths[0]).parent


def small_model():
    """TURNLOG_TEST_GGUF, or SmolLM2-135M-Instruct converted once into the cache."""
    if given := os.environ.get("TURNLOG_TEST_GGUF"):
        return Path(given).absolute()
    if not _SHARED_TOOL.is_file():
        pytest.skip(f"no {_SHARED_TOOL} to make a model with; set TURNLOG_TEST_GGUF to a small chat model's file")

    def convert(stage):
        with mock.patch("huggingface_hub.snapshot_download", return_value=_downloaded_model()):
            runpy.run_path(str(_SHARED_TOOL))["main"](str(stage / "model.gguf"))

    return cached("smollm2-135m-instruct", convert) / "model.gguf"


class Llama(Server):
    def start(self):
        model = small_model()
        program = conda_program("llama.cpp=9222") / "bin" / "llama-server"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/v1"
        # One thread: several of them spin while they wait for each other, which is far slower on a busy machine.
        options = f"--host 127.0.0.1 --port {self.port} --ctx-size {CONTEXT_TOKENS} --parallel 1 --threads 1 --seed 1"
        self._launch([program, "--model", model, "--alias", "smol", "--no-warmup", *options.split()])
        self._wait_until(self._is_healthy, 120)

    def config(self, **settings):
        defaults = {"url": self.url, "context_tokens": CONTEXT_TOKENS, "max_output_tokens": 32, "temperature": 0}
        return ModelConfig(**defaults | {"concurrency": 1} | settings)

    def _is_healthy(self):
        try:
            with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=5)) as connection:
                connection.request("GET", "/health")
                return connection.getresponse().status == 200
        except OSError:
            return False


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    server = Llama("llama.cpp", tmp_path_factory.mktemp("llama"))
    try:
        server.start()
        yield server
    finally:
        server.kill()
