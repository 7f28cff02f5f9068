"""A transformer under ONNX Runtime, on a thread of its own so that the event loop keeps turning."""

import asyncio
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from turnlog.agents.retrieval.config import ModelSource
from turnlog.events.domain.errors import Misconfigured, missing_extra

# Small batches of like length waste little on padding, stay in cache, and let a query in between them.
_BATCH = 8
_CHARACTERS_PER_TOKEN_AT_MOST = 40

Input = str | tuple[str, str]
Reduce = Callable[[Any, Any], list[Any]]


class OnnxModel:
    """`reduce` turns a batch's first output and its attention mask into one result a row."""

    def __init__(self, source: ModelSource, reduce: Reduce) -> None:
        self._source = source
        self._reduce = reduce
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="turnlog-onnx")
        self._loaded: tuple[Any, Any] | None = None

    async def run(self, inputs: Sequence[Input]) -> list[Any]:
        loop = asyncio.get_running_loop()
        encodings = await loop.run_in_executor(self._thread, self._encode, inputs)
        order = sorted(range(len(encodings)), key=lambda at: len(encodings[at]))
        results: dict[int, Any] = {}
        for start in range(0, len(order), _BATCH):
            batch = order[start : start + _BATCH]
            rows = await loop.run_in_executor(self._thread, self._infer, [encodings[at] for at in batch])
            results.update(zip(batch, rows, strict=True))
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
        if self._loaded is None:
            try:
                import onnxruntime
                from tokenizers import Tokenizer
            except ImportError as error:
                raise missing_extra("vectors", "Running a model for retrieval") from error
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = self._source.threads or min(4, os.cpu_count() or 1)
            # Idle threads would otherwise spin, at the cost of the servers that share these cores.
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            try:
                tokenizer = Tokenizer.from_file(self._path("tokenizer.json")).compile()
                path = self._path(self._source.file)
                session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
            except Exception as error:  # Nor do the hub's and the tokenizer's.
                raise Misconfigured(f"the model {self._source.model} could not be loaded: {error}") from error
            self._loaded = tokenizer, session
        return self._loaded

    def _path(self, name: str) -> str:
        model, revision = self._source.model, self._source.revision
        if (folder := Path(model).expanduser()).is_dir() or model.startswith(("/", ".", "~")):
            return str(folder / name)
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        # The cached copy first: starting needs no network, and the model cannot drift from the stored vectors.
        cached = try_to_load_from_cache(model, name, revision=revision)
        return cached if isinstance(cached, str) else str(hf_hub_download(model, name, revision=revision))
