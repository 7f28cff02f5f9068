"""The model that agents call. Every timeout, retry and pause is here, and nowhere else."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

import structlog

from turnlog.agents.config import ModelConfig
from turnlog.agents.models.backoff import QUOTA_SECONDS, Backoff
from turnlog.agents.models.budget import fit, message_tokens, tool_tokens
from turnlog.agents.models.endpoint import AttemptFailed, Endpoint, WrongFormat
from turnlog.agents.models.interface import Message, ModelFailed, Piece, Reply, Request, Restart
from turnlog.agents.models.metering import Metered, metering
from turnlog.agents.models.reasoning import ReasoningFilter
from turnlog.agents.models.wire import Chunks, request_body
from turnlog.agents.slots import FairSlots
from turnlog.agents.spending.budgets import Budgets
from turnlog.events.tasks import stop_all

log = structlog.get_logger()

_QUEUE_SECONDS = 900
_FIRST_REPLY_HOLD_SECONDS = 0.25
_REFITS = 4
_REFUSED = (400, 413, 422)
_OPTIONAL_FIELDS = ("stream_options", "parallel_tool_calls", "temperature")
_OVERFLOW = re.compile(r"context[ _](length|size|window)|maximum context|too many tokens|prompt is too long", re.I)
_STATED_CONTEXT = re.compile(r'(?:"n_ctx": ?|maximum context length is )(\d+)')
_NO_IMAGES = re.compile(r"image input is not supported|not a multimodal|image_url is only supported", re.I)
_UNKNOWN_FIELD = re.compile(r"unsupported|not (supported|permitted|allowed)|unknown|unrecogni[sz]ed|unexpected", re.I)
_SCHEMA_WORDS = re.compile(r"response_format|json_schema|schema|grammar", re.I)


@dataclass
class _Pause:
    """An endpoint's Retry-After, which holds for every call to it."""

    until: float = 0


def endpoint_models(configs: Mapping[str, ModelConfig], budgets: Budgets | None = None) -> dict[str, "EndpointModel"]:
    """Names for the same model share its slots, and models at the same endpoint share its pauses."""
    pauses = {config.url: _Pause() for config in configs.values()}
    by_limit = sorted(configs.values(), key=lambda config: -config.concurrency)
    slots = {(config.url, config.model): FairSlots(config.concurrency) for config in by_limit}
    return {
        name: EndpointModel(name, config, slots[config.url, config.model], pauses[config.url], budgets)
        for name, config in configs.items()
    }


class EndpointModel:
    """A `Model` at an OpenAI-compatible endpoint. It fits prompts, retries, and learns what the endpoint refuses."""

    def __init__(
        self, name: str, config: ModelConfig, slots: FairSlots, pause: _Pause, budgets: Budgets | None
    ) -> None:
        self._name = name
        self._config = config
        self._slots = slots
        self._pause = pause
        self._budgets = budgets
        self._endpoint = Endpoint(config)
        # What the endpoint has taught us so far.
        self._model = config.model
        self._context_tokens = config.context_tokens
        self._refused_fields: set[str] = set()
        self._refused_schemas: set[int] = set()
        self._begins_in_reasoning: bool | None = None

    async def stream(self, request: Request) -> AsyncGenerator[Piece, None]:
        # The call runs in a task of its own, so that a slow reader holds no slot and trips no timeout.
        pieces: asyncio.Queue[Piece | None] = asyncio.Queue()
        call = asyncio.create_task(self._call(request, pieces.put_nowait))
        call.add_done_callback(lambda _: pieces.put_nowait(None))
        try:
            while (piece := await pieces.get()) is not None:
                yield piece
            yield call.result()
        finally:
            await stop_all([call])

    async def aclose(self) -> None:
        await self._endpoint.aclose()

    async def _call(self, request: Request, emit: Callable[[Piece], None]) -> Reply:
        request = self._with_usable_images(request)
        refits = 0
        backoff = Backoff(self._config.retries, min(QUOTA_SECONDS, self._config.timeout_seconds))
        ceiling = self._context_tokens
        schema_key = hash(repr(request.schema))
        with_schema = request.schema is not None and schema_key not in self._refused_schemas
        shown = _Shown(emit)
        while True:
            context = min(ceiling, self._context_tokens)
            output_tokens = min(self._config.max_output_tokens, request.max_output_tokens or context, context // 2)
            reserved = min(output_tokens, context // 4) + tool_tokens(request.tools)
            messages, cut = fit(request.messages, context - reserved)
            used = message_tokens(messages) + tool_tokens(request.tools)
            metered = Metered(self._model, used, min(output_tokens, context - used))
            body = self._body(request, messages, metered.most_output, with_schema)
            try:
                async with metering(metered, request.owner, self._budgets):
                    chunks, text = await self._in_turn(request.owner, body, shown, metered)
            except WrongFormat as wrong:
                advice = "check that its url is an OpenAI-compatible base URL, which usually ends in /v1"
                raise self._failed(
                    f"did not reply in OpenAI's chat completions format, but with {wrong}; {advice}"
                ) from None
            except AttemptFailed as failure:
                shown.forget()
                if failure.status != 429 and _OVERFLOW.search(failure.said):
                    refits += 1
                    if refits > _REFITS:
                        raise ModelFailed("the prompt exceeds the model's context", "prompt_too_large") from None
                    ceiling = self._smaller_context(failure, min(context, used + reserved))
                elif _NO_IMAGES.search(failure.said) and any(message.images for message in messages):
                    raise self._failed("takes no images; set images = false to omit them", "invalid_image") from None
                elif (sampling := _without_refused(request.sampling, failure)) != request.sampling:
                    # One caller's value teaches nothing about the endpoint, so it is left out of this call only.
                    request = replace(request, sampling=sampling)
                elif self._learn_refused_field(failure, body, messages):
                    pass
                elif with_schema and _may_be_about_the_schema(failure):
                    with_schema = False
                else:
                    await self._back_off(failure, backoff)
                continue
            if request.schema is not None and not with_schema and len(self._refused_schemas) < 1000:
                self._refused_schemas.add(schema_key)
            return Reply(
                text=text,
                model=chunks.model or self._model,
                tool_calls=chunks.tool_calls,
                finish_reason=chunks.finish_reason,
                usage=metered.usage,
                cut=cut,
                sent=messages,
                extras=chunks.extras,
            )

    def _with_usable_images(self, request: Request) -> Request:
        if not self._config.images:
            return replace(request, messages=tuple(replace(message, images=()) for message in request.messages))
        # An endpoint fetches a URL from inside its own network, so whoever asks must not choose one by default.
        allowed = ("data:", "http://", "https://") if self._config.image_urls else ("data:",)
        for image in (image for message in request.messages for image in message.images):
            if not image.data and not image.url.startswith(allowed):
                raise self._failed("takes images as data, or as http(s) URLs if image_urls is set", "invalid_image")
        return request

    def _body(self, request: Request, messages: tuple[Message, ...], limit: int, with_schema: bool) -> dict[str, Any]:
        body = request_body(request, messages, self._refused_fields)
        body["max_completion_tokens" if "max_tokens" in self._refused_fields else "max_tokens"] = limit
        if self._config.temperature is not None:
            body["temperature"] = self._config.temperature
        body |= request.sampling
        for name in self._refused_fields | (set() if with_schema else {"response_format"}):
            body.pop(name, None)
        return body

    async def _in_turn(self, owner: str, body: dict[str, Any], shown: "_Shown", metered: Metered) -> tuple[Chunks, str]:
        try:
            async with asyncio.timeout(_QUEUE_SECONDS):
                await self._slots.acquire(owner)
        except TimeoutError:
            raise self._failed(f"was busy for {_QUEUE_SECONDS} seconds", "model_busy") from None
        try:
            while (pause := self._pause.until - time.monotonic()) > 0:
                if pause > self._config.timeout_seconds:
                    raise self._failed(f"is rate limited for another {pause:.0f} seconds", "model_busy")
                await asyncio.sleep(pause)
            async with asyncio.timeout(self._config.timeout_seconds):
                return await self._attempt(body, shown, metered)
        except TimeoutError:
            raise AttemptFailed(f"no whole reply within {self._config.timeout_seconds:g} seconds") from None
        except AttemptFailed as failure:
            # Before the slot is freed, or the next in line would slip through.
            if failure.retry_after is not None:
                self._pause.until = max(self._pause.until, time.monotonic() + failure.retry_after)
            raise
        finally:
            self._slots.release(owner)

    async def _attempt(self, body: dict[str, Any], shown: "_Shown", metered: Metered) -> tuple[Chunks, str]:
        self._model = metered.model = self._model or await self._only_model()
        expects_reasoning = self._config.reasoning == "implicit" or self._begins_in_reasoning
        visible = ReasoningFilter(holding=expects_reasoning is not False, enabled=self._config.reasoning != "none")
        chunks = metered.chunks
        hold: asyncio.TimerHandle | None = None
        try:
            async with aclosing(self._endpoint.chunks({"model": self._model} | body | self._config.extra_body)) as wire:
                async for chunk in wire:
                    metered.fragments.append(fragment := _read(chunks, chunk))
                    if fragment and expects_reasoning is None and hold is None:
                        # Until one reply has shown how this model writes, give a closing tag a moment to come.
                        hold = asyncio.get_running_loop().call_later(
                            _FIRST_REPLY_HOLD_SECONDS, lambda: shown.add(visible.stop_holding())
                        )
                    shown.add(visible.feed(fragment))
        except asyncio.CancelledError:
            metered.was_abandoned = True
            raise
        finally:
            if hold:
                hold.cancel()
        if chunks.first_fields and not chunks.has_choices:
            raise WrongFormat(_described(chunks.first_fields))
        if chunks.finish_reason in ("", "error", "abort"):
            raise AttemptFailed("the stream ended before the reply did")
        if chunks.finish_reason == "length" and expects_reasoning and visible.holding:
            return chunks, ""
        if visible.text or visible.saw_bare_tag:
            self._begins_in_reasoning = visible.saw_bare_tag
        shown.add(visible.finish())
        return chunks, visible.text

    async def _only_model(self) -> str:
        try:
            names = await self._endpoint.model_names()
        except AttemptFailed as failure:
            if failure.status not in (404, 405, 501):
                raise
            return self._name
        if len(names) != 1:
            raise self._failed(f"needs its `model` (TURNLOG_MODEL) set to one of: {', '.join(names[:20])}")
        return names[0]

    def _smaller_context(self, failure: AttemptFailed, tried: int) -> int:
        stated = _STATED_CONTEXT.search(failure.said)
        if stated and int(stated[1]) < self._context_tokens:
            self._context_tokens = int(stated[1])
            log.warning("model_context_smaller_than_set", model=self._name, context_tokens=self._context_tokens)
            return self._context_tokens
        return tried * 2 // 3

    def _learn_refused_field(self, failure: AttemptFailed, body: dict[str, Any], sent: tuple[Message, ...]) -> bool:
        if failure.status not in _REFUSED:
            return False
        named = {name for name in _OPTIONAL_FIELDS if name in body and name in failure.said}
        if "max_tokens" in body and "max_completion_tokens" in failure.said:
            named.add("max_tokens")
        if "strict" in body.get("response_format", {}).get("json_schema", {}) and "strict" in failure.said:
            named.add("strict")
        if _UNKNOWN_FIELD.search(failure.said):
            extras = {name for message in sent for name in message.extras}
            extras |= {name for message in sent for call in message.tool_calls for name in call.extras}
            named |= {name for name in extras - self._refused_fields if name in failure.said}
        self._refused_fields |= named
        return bool(named)

    async def _back_off(self, failure: AttemptFailed, backoff: Backoff) -> None:
        is_untimed_limit = failure.status == 429 and failure.retry_after is None
        pause = backoff.after_rate_limit() if is_untimed_limit else backoff.after_failure()
        log.warning("model_attempt_failed", model=self._name, problem=failure.summary, attempt=backoff.failures)
        # What an endpoint says about a key is for its operator, not for whoever asked.
        said = "check its key" if failure.status in (401, 403) else failure.said[:300]
        if not failure.may_pass:
            raise self._failed(f"refused the request ({failure.summary}): {said}", "model_refused") from None
        if pause is None:
            outcome = f"gave no reply ({failure.summary}; attempts: {backoff.failures})"
            raise self._failed(f"{outcome}: {said}" if said else outcome) from None
        if failure.retry_after is None:
            await asyncio.sleep(pause)

    def _failed(self, what: str, code: str = "model_error") -> ModelFailed:
        return ModelFailed(f"the model {self._name!r} {what}", code)


class _Shown:
    """Passes text on, and takes it back if its attempt fails."""

    def __init__(self, emit: Callable[[Piece], None]) -> None:
        self._emit = emit
        self._any = False

    def add(self, pieces: list[str | Restart]) -> None:
        for piece in pieces:
            self._any = isinstance(piece, str)
            self._emit(piece)

    def forget(self) -> None:
        if self._any:
            self.add([Restart()])


def _read(chunks: Chunks, chunk: dict[str, Any]) -> str:
    try:
        return chunks.add(chunk)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise WrongFormat(_described(list(chunk)) if isinstance(chunk, dict) else "JSON that is no object") from None


def _described(fields: list[str]) -> str:
    return f"an object that has no message in `choices`; its fields are {', '.join(name[:40] for name in fields[:8])}"


def _without_refused(sampling: dict[str, Any], failure: AttemptFailed) -> dict[str, Any]:
    """`stop` changes what a reply holds, so it is never dropped."""
    if failure.status not in _REFUSED:
        return sampling
    return {name: value for name, value in sampling.items() if name == "stop" or name not in failure.said}


def _may_be_about_the_schema(failure: AttemptFailed) -> bool:
    return failure.status in _REFUSED or (failure.status >= 500 and bool(_SCHEMA_WORDS.search(failure.said)))
