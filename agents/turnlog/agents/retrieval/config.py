"""Settings for retrieval. Importing this module loads no model and no client."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, SecretStr

NO_EMBEDDER = "none"
DEFAULT_EMBEDDER = "minilm"
MULTILINGUAL_EMBEDDER = "multilingual"
DEFAULT_INDEX = "documents"


class _Config(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)


class ModelSource(_Config):
    """A model that runs here under ONNX Runtime or, given a `url`, behind an endpoint."""

    model: str = Field(min_length=1, description="A model hub id or a folder; with `url`, the endpoint's name for it.")
    url: str = Field("", description="An endpoint's base URL, such as http://localhost:11434/v1.")
    key: SecretStr = SecretStr("")
    timeout: float = Field(30, gt=0, description="Seconds for one request to the endpoint.")
    file: str = Field("onnx/model.onnx", description="In the model's folder: ONNX, or a BERT reranker's safetensors.")
    revision: str | None = None
    max_tokens: int = Field(256, ge=8)
    threads: int = Field(0, ge=0, description="ONNX Runtime's threads. 0 means one a core, up to four.")


class EmbedderConfig(ModelSource):
    pooling: Literal["mean", "first"] = "mean"
    query_prefix: str = ""
    passage_prefix: str = ""
    images: bool = Field(False, description="Whether the endpoint embeds images, sent as chat `messages`.")
    languages: tuple[str, ...] = Field((), description="Those that it understands, such as `english`. Empty: all.")
    batch_size: int = Field(32, ge=1, description="Texts in one request to the endpoint.")


class RerankerConfig(ModelSource):
    max_tokens: int = Field(384, ge=8)
    depth: int = Field(20, ge=1, le=200, description="How many of the best hits are scored again.")


class IndexConfig(_Config):
    """Opens an existing index for search. Field names may be dotted paths."""

    text_fields: tuple[str, ...] = Field(("text",), min_length=1)
    title_field: str = "title"
    vector_field: str = ""
    embedder: str = Field("", description="The embedder that made the vectors. By default, the install's.")
    readers_field: str = Field("readers", description="Lists who may read a document. Empty: everyone reads all.")


BUILT_IN_EMBEDDERS = {
    DEFAULT_EMBEDDER: EmbedderConfig(model="Xenova/all-MiniLM-L6-v2", languages=("english",)),
    MULTILINGUAL_EMBEDDER: EmbedderConfig(model="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"),
}
BUILT_IN_RERANKER = RerankerConfig(
    model="cross-encoder/ms-marco-MiniLM-L6-v2", file="model.safetensors", max_tokens=192, depth=16
)
