"""A response as a stream of numbered events. Pure, so the same fragments give the same numbers in every process."""

import json
from collections.abc import Iterator
from dataclasses import replace

from turnlog.events.domain.items import Item
from turnlog.events.domain.model import Json
from turnlog.service.app.responses import Response
from turnlog.service.compat.openai.drafts import Advance, Draft
from turnlog.service.compat.openai.items import answer_id, completed
from turnlog.service.compat.openai.objects import response_object

Messages = Iterator[str]

# The protocol has no event for a cancelled response.
_LAST_EVENTS = {"completed": "completed", "failed": "failed", "incomplete": "incomplete", "cancelled": "incomplete"}


def _text_part(text: str) -> dict[str, Json]:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


class ResponseEvents:
    """A message that an attempt began and that the answer does not continue ends as incomplete, and is no output."""

    def __init__(self, response: Response, starting_after: int = -1) -> None:
        self._begun = replace(response, turn=response.asked, is_queued=False)
        self._after = starting_after
        self._number = self._items = self._messages = 0
        self._draft = Draft()
        self._open: dict[str, Json] | None = None
        """Where the text goes, while a message is being streamed."""
        self._open_text: list[str] = []

    def opening(self) -> Messages:
        begun = response_object(self._begun)
        yield self._event("response.created", response=begun | {"status": "queued"} if begun["background"] else begun)
        yield self._event("response.in_progress", response=begun)

    def fragment(self, attempt: str, text: str) -> Messages:
        return self._advance(self._draft.add(attempt, text))

    def closing(self, response: Response) -> Messages:
        final, wanted = response_object(response), answer_id(response.turn)
        output: list[Item] = final["output"]
        answer = next((item for item in output if item["id"] == wanted and _is_one_text(item)), None)
        if answer and self._open:
            yield from self._advance(self._draft.finish(answer["content"][0]["text"]))
        if answer and self._open:
            where, self._open = self._open, None
            answer["id"] = where["item_id"]
            yield from self._part_done(where, answer["content"][0])
            yield self._event("response.output_item.done", output_index=where["output_index"], item=answer)
        else:
            answer = None
            yield from self._abandon()
        for item in output:
            if item is not answer:
                item["id"] = self._message_id() if item["id"] == wanted else item["id"]
                yield from self._whole(item)
        yield self._last(f"response.{_LAST_EVENTS[final['status']]}", response=final)

    def error(self, error: dict[str, str | None]) -> Messages:
        """OpenAI has the fields beside the type, and the Open Responses specification has them under `error`."""
        yield self._last("error", error=error, **{name: error[name] for name in ("code", "message", "param")})

    def _advance(self, advance: Advance) -> Messages:
        if advance.starts_over:
            yield from self._abandon()
        if not advance.text:
            return
        if self._open is None:
            item = completed({"id": self._message_id(), "role": "assistant"})
            yield self._added(item | {"content": []})
            self._open = {"item_id": item["id"], "output_index": self._items - 1, "content_index": 0}
            self._open_text = []
            yield self._event("response.content_part.added", **self._open, part=_text_part(""))
        self._open_text.append(advance.text)
        yield self._event("response.output_text.delta", **self._open, delta=advance.text, logprobs=[])

    def _abandon(self) -> Messages:
        if (where := self._open) is None:
            return
        self._open, part = None, _text_part("".join(self._open_text))
        # The SDK parses each finished text as the JSON that was asked for, and would raise on half of one.
        if not self._begun.request.get("format"):
            yield from self._part_done(where, part)
        item = completed({"id": where["item_id"], "role": "assistant", "status": "incomplete", "content": [part]})
        yield self._event("response.output_item.done", output_index=where["output_index"], item=item)

    def _whole(self, item: Item) -> Messages:
        where = {"item_id": item["id"], "output_index": self._items}
        if item.get("type") == "message":
            yield self._added(item | {"content": []})
            for place, part in enumerate(item["content"]):
                yield from self._whole_part(where | {"content_index": place}, part)
        elif item.get("type") == "function_call":
            arguments = item.get("arguments") or ""
            yield self._added(item | {"arguments": ""})
            yield self._event("response.function_call_arguments.delta", **where, delta=arguments)
            yield self._event(
                "response.function_call_arguments.done", **where, arguments=arguments, name=item.get("name")
            )
        else:
            yield self._added(item)
        yield self._event("response.output_item.done", output_index=where["output_index"], item=item)

    def _whole_part(self, where: dict[str, Json], part: dict[str, Json]) -> Messages:
        if part.get("type") == "output_text":
            yield self._event("response.content_part.added", **where, part=_text_part(""))
            yield self._event("response.output_text.delta", **where, delta=part.get("text"), logprobs=[])
        else:
            yield self._event("response.content_part.added", **where, part=part)
        yield from self._part_done(where, part)

    def _part_done(self, where: dict[str, Json], part: dict[str, Json]) -> Messages:
        if part.get("type") == "output_text":
            for place, each in enumerate(part["annotations"]):
                yield self._event(
                    "response.output_text.annotation.added", **where, annotation_index=place, annotation=each
                )
            yield self._event("response.output_text.done", **where, text=part.get("text"), logprobs=[])
        yield self._event("response.content_part.done", **where, part=part)

    def _added(self, item: Item) -> str:
        self._items += 1
        begun = item | {"status": "in_progress"} if "status" in item else item
        return self._event("response.output_item.added", output_index=self._items - 1, item=begun)

    def _message_id(self) -> str:
        self._messages += 1
        return answer_id(self._begun.turn) + (f"-{self._messages}" if self._messages > 1 else "")

    def _last(self, kind: str, **fields: Json) -> str:
        """It is always sent: once the fragments have expired, a stream is shorter than it first was."""
        self._number = max(self._number, self._after + 1)
        return self._event(kind, **fields)

    def _event(self, kind: str, **fields: Json) -> str:
        number, self._number = self._number, self._number + 1
        if number <= self._after:
            return ""
        return f"event: {kind}\ndata: {json.dumps({'type': kind, 'sequence_number': number, **fields})}\n\n"


def _is_one_text(item: Item) -> bool:
    return [part.get("type") for part in item["content"]] == ["output_text"]
