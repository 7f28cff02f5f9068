"""What a pipeline is made of, and where pipelines are kept."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Literal, Protocol, Self

from pydantic import Field, model_validator

from turnlog.agents.contract import CannotAnswer
from turnlog.agents.models import Models
from turnlog.agents.prompts import Templates
from turnlog.agents.search.pipelines.validation import Strict, invalid, read
from turnlog.agents.search.templates import ROLES
from turnlog.events.domain.errors import NotFound
from turnlog.events.domain.model import Json

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_KEYS = "pipeline/"
Prompt = Annotated[str, Field(max_length=100_000)]


class Processor(Strict):
    model_id: str = ""
    templates: dict[str, str] = Field(default_factory=dict)
    tag: str = ""
    description: str = ""
    ignore_failure: bool = False


class HitAnswers(Processor):
    context_field_list: tuple[str, ...] = Field((), min_length=1, max_length=50)


class Generation(HitAnswers):
    llm_model: str = ""
    system_prompt: Prompt = ""
    user_instructions: Prompt = ""


class _RequestStep(Strict):
    question_rewrite: Processor


class _ResponseStep(Strict):
    retrieval_augmented_generation: Generation | None = None
    question_answering: HitAnswers | None = None

    @model_validator(mode="after")
    def _is_one(self) -> Self:
        if (self.retrieval_augmented_generation is None) == (self.question_answering is None):
            raise ValueError("each entry holds one processor")
        return self


class _Scaling(Strict):
    technique: Literal["min_max"] = "min_max"


class _Weights(Strict):
    weights: tuple[Annotated[float, Field(ge=0)], ...] = Field((), max_length=5)

    @model_validator(mode="after")
    def _has_some_weight(self) -> Self:
        if self.weights and not any(self.weights):
            raise ValueError("the weights are all 0")
        return self


class _Combination(Strict):
    technique: Literal["arithmetic_mean"] = "arithmetic_mean"
    parameters: _Weights = _Weights()


class _Normalization(Strict):
    normalization: _Scaling = _Scaling()
    combination: _Combination = _Combination()
    tag: str = ""
    description: str = ""
    ignore_failure: bool = False


class _PhaseStep(Strict):
    processor: _Normalization = Field(alias="normalization-processor")


class Pipeline(Strict):
    description: str = ""
    version: int | None = None
    request_processors: tuple[_RequestStep, ...] = Field((), max_length=1)
    phase_results_processors: tuple[_PhaseStep, ...] = Field((), max_length=1)
    response_processors: tuple[_ResponseStep, ...] = ()

    @model_validator(mode="after")
    def _has_each_once(self) -> Self:
        kinds = [step.question_answering is None for step in self.response_processors]
        if len(set(kinds)) < len(kinds):
            raise ValueError("a pipeline holds each kind of processor once")
        return self

    @property
    def hybrid_weights(self) -> tuple[float, ...]:
        return next((step.processor.combination.parameters.weights for step in self.phase_results_processors), ())

    @property
    def rewrite(self) -> Processor | None:
        return next((step.question_rewrite for step in self.request_processors), None)

    @property
    def generation(self) -> Generation | None:
        return next(filter(None, (step.retrieval_augmented_generation for step in self.response_processors)), None)

    @property
    def hit_answers(self) -> HitAnswers | None:
        return next(filter(None, (step.question_answering for step in self.response_processors)), None)

    @property
    def processors(self) -> list[Processor]:
        return [processor for processor in (self.rewrite, self.generation, self.hit_answers) if processor]


class Store(Protocol):
    async def get(self, key: str, /) -> Json: ...

    async def items(self, key_prefix: str, /) -> Mapping[str, Json]: ...

    async def put(self, key: str, value: Json, /) -> None: ...

    async def delete(self, key: str, /) -> None: ...


class Pipelines:
    """The search pipelines that operators have put, by name."""

    def __init__(self, store: Store, models: Models, templates: Templates) -> None:
        self._store = store
        self._models = models
        self._templates = templates

    async def put(self, name: str, definition: Json) -> None:
        """Refuses a pipeline that names a model or a template that is not there."""
        if not _NAME.fullmatch(name):
            raise invalid("a pipeline's name is 1 to 100 letters, digits, '.', '_' and '-'")
        for processor in read(Pipeline, definition).processors:
            try:
                await self._check(processor)
            except CannotAnswer as error:
                raise invalid(str(error)) from None
        await self._store.put(_KEYS + name, definition)

    async def get(self, name: str) -> Pipeline:
        definition = await self._store.get(_KEYS + name)
        if definition is None:
            raise invalid(f"Pipeline {name[:100]} is not defined")
        return read(Pipeline, definition)

    async def matching(self, patterns: str = "*") -> dict[str, Json]:
        """Definitions as they were given, by comma-separated names with wildcards."""
        stored = {key.removeprefix(_KEYS): value for key, value in (await self._store.items(_KEYS)).items()}
        return {name: stored[name] for name in sorted(stored) if any(fnmatchcase(name, p) for p in patterns.split(","))}

    async def delete(self, patterns: str) -> None:
        names = await self.matching(patterns)
        if not names and patterns != "*":
            raise NotFound("not_found", f"pipeline [{patterns[:100]}] is missing")
        for name in names:
            await self._store.delete(_KEYS + name)

    async def _check(self, processor: Processor) -> None:
        if processor.model_id:
            self._models.get(processor.model_id)
        for role, reference in processor.templates.items():
            if role not in ROLES:
                raise invalid(f"[templates] {role[:60]!r} is no role; the roles are {', '.join(ROLES)}")
            await self._templates.resolve(ROLES[role], reference)
