"""A transformer under ONNX Runtime, on threads of its own so that the event loop keeps turning."""

import asyncio
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from turnlog.agents.retrieval.config import ModelSource
from turnlog.events.domain.errors import Misconfigured, missing_extra

# Small batches of like length waste little on padding, stay in cache, and let a query in between them.
_BATCH, _LONGEST_OVER_SHORTEST = 8, 1.3
_CHARACTERS_PER_TOKEN_AT_MOST = 40
# As one operator, an addition and its normalization take several times as long as they do apart.
_SLOWER_FUSIONS = ("SkipLayerNormFusion",)

Input = str | tuple[str, str]
Reduce = Callable[[Any, Any], list[Any]]


def last_logits(output: Any, _mask: Any) -> list[float]:
    """A classifier's `Reduce`. Its last class is the positive one, whether it has one or two."""
    return [row[-1] for row in output.reshape(len(output), -1).tolist()]


def of_like_length(lengths: Sequence[int], most_rows: int) -> list[list[int]]:
    """The rows' numbers in batches, since each row is padded to the longest of its batch."""
    batches: list[list[int]] = []
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        last = batches[-1] if batches else []
        if 0 < len(last) < most_rows and lengths[row] <= _LONGEST_OVER_SHORTEST * lengths[last[0]]:
            last.append(row)
        else:
            batches.append([row])
    return batches


class OnnxModel:
    """`reduce` turns a batch's first output and its attention mask into one result a row."""

    def __init__(self, source: ModelSource, reduce: Reduce) -> None:
        self._source = source
        self._reduce = reduce
        self._is_safetensors = source.file.endswith(".safetensors")
        threads = source.threads or min(4, os.cpu_count() or 1)
        # A graph from safetensors takes one row, which is too little work to share, so its rows run side by side.
        self._rows_a_batch = 1 if self._is_safetensors else _BATCH
        self._batches_at_once = threads if self._is_safetensors else 1
        self._threads_a_batch = threads // self._batches_at_once
        self._threads = ThreadPoolExecutor(self._batches_at_once, thread_name_prefix="turnlog-onnx")
        self._loading = threading.Lock()
        self._loaded: tuple[Any, Any] | None = None

    @property
    def is_loaded(self) -> bool:
        return self._loaded is not None

    async def run(self, inputs: Sequence[Input]) -> list[Any]:
        loop = asyncio.get_running_loop()
        encodings = await loop.run_in_executor(self._threads, self._encode, inputs)
        batches = iter(of_like_length(list(map(len, encodings)), self._rows_a_batch))
        results: dict[int, Any] = {}

        async def take_batches() -> None:
            for batch in batches:
                rows = await loop.run_in_executor(self._threads, self._infer, [encodings[at] for at in batch])
                results.update(zip(batch, rows, strict=True))

        await asyncio.gather(*(take_batches() for _ in range(self._batches_at_once)))
        return [results[at] for at in range(len(encodings))]

    def _encode(self, inputs: Sequence[Input]) -> list[Any]:
        tokenizer, _ = self._load()
        from tokenizers import Truncation

        most = self._source.max_tokens * _CHARACTERS_PER_TOKEN_AT_MOST
        cut = [item[:most] if isinstance(item, str) else (item[0][:most], item[1][:most]) for item in inputs]
        return list(tokenizer.encode_batch(cut, padding=None, truncation=Truncation(self._source.max_tokens)))

    def _infer(self, encodings: list[Any]) -> list[Any]:
        import numpy as np

        _, session = self._load()
        width = max(map(len, encodings))

        def padded(attribute: str) -> Any:
            return np.array([[*getattr(e, attribute), *[0] * (width - len(e))] for e in encodings], dtype=np.int64)

        mask = padded("attention_mask")
        offered = {"input_ids": padded("ids"), "attention_mask": mask, "token_type_ids": padded("type_ids")}
        try:
            output = session.run(None, {wanted.name: offered[wanted.name] for wanted in session.get_inputs()})[0]
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise Misconfigured(f"the model {self._source.model} did not run: {error}") from error
        return self._reduce(output, mask)

    def _load(self) -> tuple[Any, Any]:
        with self._loading:
            self._loaded = self._loaded or self._tokenizer_and_session()
            return self._loaded

    def _tokenizer_and_session(self) -> tuple[Any, Any]:
        try:
            import onnxruntime
            from tokenizers import Tokenizer
        except ImportError as error:
            raise missing_extra("vectors", "Running a model for retrieval") from error
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads_a_batch
        # Idle threads would otherwise spin, at the cost of the servers that share these cores.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            tokenizer = Tokenizer.from_file(self._path("tokenizer.json")).compile()
            session = onnxruntime.InferenceSession(
                self._graph(), options, providers=["CPUExecutionProvider"], disabled_optimizers=_SLOWER_FUSIONS
            )
            return tokenizer, session
        except ImportError as error:
            raise missing_extra("vectors", "Fetching or building a model for retrieval") from error
        except Exception as error:  # Nor do the hub's and the tokenizer's.
            raise Misconfigured(f"the model {self._source.model} could not be loaded: {error}") from error

    def _graph(self) -> str | bytes:
        if not self._is_safetensors:
            return self._path(self._source.file)
        from turnlog.agents.retrieval import bert

        return bert.cross_encoder(self._path("config.json"), self._path(self._source.file))

    def _path(self, name: str) -> str:
        model, revision = self._source.model, self._source.revision
        if (folder := Path(model).expanduser()).is_dir() or model.startswith(("/", ".", "~")):
            return str(folder / name)
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        # The cached copy first: starting needs no network, and the model cannot drift from the stored vectors.
        cached = try_to_load_from_cache(model, name, revision=revision)
        return cached if isinstance(cached, str) else str(hf_hub_download(model, name, revision=revision))
