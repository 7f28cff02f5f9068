"""The body of a `_search`: the parts that cannot reach past the caller's own hits, and the question in `ext`."""

import base64
import binascii
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from turnlog.agents.retrieval.retriever import MOST_RESULTS
from turnlog.agents.search.pipelines.definitions import Prompt
from turnlog.agents.search.pipelines.validation import Strict, invalid
from turnlog.events.domain.model import Attachment, Json
from turnlog.events.domain.transcript import Interaction

_DEFAULT_HISTORY = 10
_Field = Annotated[str, Field(min_length=1, max_length=512)]
_Fields = Annotated[list[_Field], Field(max_length=100)]
_Order = Literal["asc", "desc"]


class _Image(BaseModel):
    format: str = Field("png", pattern=r"^[a-zA-Z]{1,10}$")
    data: str = ""
    url: str = ""


class _Block(BaseModel):
    text: str = ""
    image: _Image | None = None
    document: Json = None


class _LlmMessage(BaseModel):
    role: Literal["user", "assistant"] = "user"
    content: list[_Block]


class _GenerativeParameters(BaseModel):
    """Unknown keys are ignored, as OpenSearch ignores them."""

    llm_question: str = ""
    llm_messages: list[_LlmMessage] = Field(default_factory=list)
    llm_model: str = ""
    memory_id: str | None = Field(None, pattern=r"\S")
    context_size: int | None = Field(None, ge=-1)
    message_size: int | None = Field(None, ge=-1)
    timeout: float | None = Field(None, ge=-1, le=3600)
    system_prompt: Prompt = ""
    user_instructions: Prompt = ""


class _QuestionParameters(Strict):
    question: str = ""


class _Conversation(Strict):
    id: str | None = Field(None, min_length=1)
    prompt: Prompt = ""


class _Ext(Strict):
    generative_qa_parameters: _GenerativeParameters = _GenerativeParameters()
    question_answering_parameters: _QuestionParameters = _QuestionParameters()
    conversation: _Conversation = _Conversation()


class _SourceFilter(Strict):
    includes: _Fields | _Field = Field(default_factory=list)
    excludes: _Fields | _Field = Field(default_factory=list)


class _Sorting(Strict):
    order: _Order | None = None
    missing: Literal["_first", "_last"] | None = None
    mode: Literal["min", "max", "sum", "avg", "median"] | None = None


class _Highlighting(Strict):
    pre_tags: _Fields | None = None
    post_tags: _Fields | None = None
    fragment_size: int | None = Field(None, ge=0, le=10_000)
    number_of_fragments: int | None = Field(None, ge=0, le=100)
    encoder: Literal["default", "html"] | None = None


class _Highlight(_Highlighting):
    fields: dict[_Field, _Highlighting] = Field(max_length=50)


_Sort = _Field | dict[_Field, _Order | _Sorting]


class SearchBody(Strict):
    """Aggregations, suggesters, scripts, explanations and the like are refused by name."""

    query: Json = None
    size: int = Field(10, ge=0, le=MOST_RESULTS)
    start: int = Field(0, ge=0, le=9_900, alias="from")
    source: bool | _Field | _Fields | _SourceFilter = Field(True, alias="_source")
    sort: Annotated[list[_Sort], Field(max_length=10)] | _Sort | None = None
    highlight: _Highlight | None = None
    min_score: float | None = None
    track_total_hits: bool | int | None = None
    ext: _Ext = _Ext()

    def passed_on(self, hidden_fields: list[str]) -> dict[str, Any]:
        """All but the query, for OpenSearch."""
        body = self.model_dump(by_alias=True, exclude_none=True, exclude={"query", "ext", "source"})
        if isinstance(self.source, bool):
            return body | {"_source": False}
        chosen = self.source if isinstance(self.source, _SourceFilter) else _SourceFilter(includes=self.source)
        excludes = [chosen.excludes] if isinstance(chosen.excludes, str) else chosen.excludes
        return body | {"_source": {"includes": chosen.includes, "excludes": [*excludes, *hidden_fields]}}


@dataclass(frozen=True, kw_only=True)
class Inquiry:
    """The question of a search, whichever of the two spellings it came in."""

    text: str
    conversation_id: str | None
    must_exist: bool
    turns: int
    earlier: tuple[Interaction, ...]
    images: tuple[Attachment, ...]
    model: str
    context_size: int | None
    timeout: float | None
    system_prompt: str
    instructions: str


def inquiry_in(body: SearchBody) -> Inquiry:
    given, conversation = body.ext.generative_qa_parameters, body.ext.conversation
    blocks = [block for message in given.llm_messages for block in message.content]
    if any(block.document is not None for block in blocks):
        raise invalid("[llm_messages] a document block is not supported; ingest the document instead")
    earlier, last = _turns(given.llm_messages)
    asked = given.llm_question or body.ext.question_answering_parameters.question
    text = "\n".join(dict.fromkeys(filter(None, (last, asked))))
    if not text.strip():
        raise invalid(
            "a search through this pipeline needs ext.generative_qa_parameters.llm_question "
            "or ext.question_answering_parameters.question"
        )
    if given.memory_id and conversation.id not in (None, given.memory_id):
        raise invalid("[memory_id] and [conversation.id] name different conversations")
    return Inquiry(
        text=text,
        conversation_id=given.memory_id or conversation.id,
        must_exist=given.memory_id is not None,
        turns=_DEFAULT_HISTORY if given.message_size in (None, -1) else given.message_size or 0,
        earlier=earlier,
        images=tuple(image_from(b.image.data, b.image.format, b.image.url) for b in blocks if b.image),
        model=given.llm_model,
        context_size=None if given.context_size == -1 else given.context_size,
        timeout=given.timeout if given.timeout and given.timeout > 0 else None,
        system_prompt=given.system_prompt,
        instructions=conversation.prompt or given.user_instructions,
    )


def image_from(encoded: str, kind: str = "png", url: str = "") -> Attachment:
    try:
        data = base64.b64decode("".join(encoded.split()), validate=True)
    except (binascii.Error, ValueError):
        raise invalid("an image's data must be base64") from None
    return Attachment(media_type=f"image/{kind.lower()}".replace("/jpg", "/jpeg"), data=data, url=url)


def _turns(messages: list[_LlmMessage]) -> tuple[tuple[Interaction, ...], str]:
    """The answered turns among the messages, and what the user said after them."""
    turns: list[Interaction] = []
    unanswered: list[str] = []
    for message in messages:
        texts = [block.text for block in message.content if block.text]
        if message.role == "user":
            unanswered += texts
        else:
            fields: dict[str, Any] = {"input": "\n".join(unanswered), "response": "\n".join(texts)}
            turns.append(Interaction.model_construct(**fields))
            unanswered = []
    return tuple(turns), "\n".join(unanswered)
