"""A reranker from safetensors: a tiny BERT with random weights, against the same arithmetic in plain NumPy."""

import json
import math

import numpy as np
import pytest
from safetensors.numpy import save_file

from turnlog.agents.retrieval.config import RerankerConfig
from turnlog.agents.retrieval.cross_encoder import CrossEncoder
from turnlog.events.domain.errors import Misconfigured

WORDS = ["[UNK]", "[CLS]", "[SEP]", "tea", "pot", "cup", "hot"]
WIDTH, HEADS, LAYERS = 16, 2, 2
CONFIG = {
    "architectures": ["BertForSequenceClassification"],
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-12,
    "num_attention_heads": HEADS,
    "num_hidden_layers": LAYERS,
}
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
    "model": {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": {word: number for number, word in enumerate(WORDS)},
    },
}


def random_weights():
    random = np.random.default_rng(7)
    linear, norms = {"bert.pooler.dense": (WIDTH, WIDTH), "classifier": (1, WIDTH)}, ["bert.embeddings"]
    for layer in (f"bert.encoder.layer.{number}" for number in range(LAYERS)):
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            linear[f"{layer}.attention.{part}"] = (WIDTH, WIDTH)
        linear |= {f"{layer}.intermediate.dense": (2 * WIDTH, WIDTH), f"{layer}.output.dense": (WIDTH, 2 * WIDTH)}
        norms += [f"{layer}.attention.output", f"{layer}.output"]
    rows = {"word": len(WORDS), "position": 32, "token_type": 2}
    shapes = {f"bert.embeddings.{kind}_embeddings.weight": (count, WIDTH) for kind, count in rows.items()}
    for name, shape in linear.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    weights = {name: random.normal(0, 0.3, shape) for name, shape in shapes.items()}
    for name in norms:
        weights[f"{name}.LayerNorm.weight"] = random.normal(1, 0.1, WIDTH)
        weights[f"{name}.LayerNorm.bias"] = random.normal(0, 0.1, WIDTH)
    return {name: array.astype(np.float32) for name, array in weights.items()}


def exact_logit(weights, question, text):
    def linear(name, states):
        return states @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(name, states):
        standard = (states - states.mean(-1, keepdims=True)) / states.std(-1, keepdims=True)
        return standard * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    first, second = ["[CLS]", *question.split(), "[SEP]"], [*text.split(), "[SEP]"]
    rows = {
        "word": [WORDS.index(word) for word in first + second],
        "position": list(range(len(first + second))),
        "token_type": [0] * len(first) + [1] * len(second),
    }
    embedded = sum(weights[f"bert.embeddings.{kind}_embeddings.weight"][at] for kind, at in rows.items())
    states = norm("bert.embeddings", embedded)
    for layer in (f"bert.encoder.layer.{number}" for number in range(LAYERS)):
        parts = (linear(f"{layer}.attention.self.{part}", states) for part in ("query", "key", "value"))
        heads = []
        for query, key, value in zip(*(np.hsplit(part, HEADS) for part in parts), strict=True):
            attention = np.exp(query @ key.T / math.sqrt(WIDTH / HEADS))
            heads.append(attention / attention.sum(-1, keepdims=True) @ value)
        states = norm(f"{layer}.attention.output", states + linear(f"{layer}.attention.output.dense", np.hstack(heads)))
        wide = linear(f"{layer}.intermediate.dense", states)
        gelu = wide * (1 + np.vectorize(math.erf)(wide / math.sqrt(2))) / 2
        states = norm(f"{layer}.output", states + linear(f"{layer}.output.dense", gelu))
    return linear("classifier", np.tanh(linear("bert.pooler.dense", states[0])))[0]


@pytest.fixture
def model(tmp_path):
    save_file(random_weights(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    (tmp_path / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    return CrossEncoder(RerankerConfig(model=str(tmp_path), file="model.safetensors", max_tokens=32, threads=2))


async def test_each_logit_is_berts_whatever_is_scored_beside_it(model):
    texts = ["pot pot cup tea hot hot", "cup", "tea hot pot", "hot hot"]
    logits, exact = await model.logits("hot tea", texts), [exact_logit(random_weights(), "hot tea", t) for t in texts]
    assert max(exact) - min(exact) > 0.5
    assert logits == pytest.approx(exact, abs=0.1)  # Rounding to 8 bits costs about half of that.
    assert await model.logits("hot tea", texts[2:3]) == logits[2:3]


async def test_a_long_question_leaves_room_for_the_passage(model):
    first, second = await model.logits("tea " * 500, ["cup " * 500, "pot " * 500])
    assert first != second


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.json", json.dumps(CONFIG | {"architectures": ["RobertaModel"]}), "export this one to ONNX"),
        ("model.safetensors", "version 1", "header"),
    ],
)
async def test_a_model_that_cannot_run_says_why(model, tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(Misconfigured, match=f"could not be loaded: .*{cause}"):
        await model.logits("tea", ["cup"])
