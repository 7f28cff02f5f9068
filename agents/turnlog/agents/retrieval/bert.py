"""A BERT cross-encoder's ONNX graph, made from the safetensors that its makers publish.

Its matrices are rounded to 8 bits, which halves its time. The rounding of what passes through them spans a whole
batch, so the graph takes one row at a time: a passage's score then does not depend on its neighbours.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

_RUNTIME = "com.microsoft"
# Not 127: a processor without VNNI adds two products in 16 bits, which must not overflow.
_GREATEST_WEIGHT = 63
_INPUTS = ("input_ids", "token_type_ids")


def cross_encoder(config_path: str, weights_path: str) -> bytes:
    """A model that gives the logits of one row of tokens, with no padding."""
    config = json.loads(Path(config_path).read_bytes())
    kind = (config.get("architectures"), config.get("hidden_act"), config.get("position_embedding_type", "absolute"))
    if kind != (["BertForSequenceClassification"], "gelu", "absolute"):
        raise ValueError("only a plain BERT classifier runs from safetensors; export this one to ONNX, and set `file`")
    graph = _Graph(load_file(weights_path), config["num_attention_heads"], config["layer_norm_eps"])
    states = graph.embeddings()
    *inner, last = (f"bert.encoder.layer.{number}" for number in range(config["num_hidden_layers"]))
    for layer in inner:
        states = graph.layer(layer, states, states)
    # The classifier reads only the first token, so the last layer computes no other.
    first = graph.layer(last, graph.first_token(states), states)
    pooled = graph.node("Tanh", [graph.exact_linear("bert.pooler.dense", first)])
    return graph.serialized(graph.exact_linear("classifier", pooled))


class _Graph:
    """Each method adds nodes, and returns the name of their result."""

    def __init__(self, weights: Mapping[str, Any], heads: int, epsilon: float) -> None:
        self._weights = weights
        self._heads = heads
        self._epsilon = epsilon
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def embeddings(self) -> str:
        ids = [self.node("Cast", [name], to=TensorProto.INT32) for name in _INPUTS]
        kinds = ("word", "position", "token_type")
        tables = [self._constant(self._weight(f"bert.embeddings.{kind}_embeddings.weight")) for kind in kinds]
        inputs = [*ids, *tables, *self._norm("bert.embeddings")]
        return self.node("EmbedLayerNormalization", inputs, _RUNTIME, outputs=2, epsilon=self._epsilon)

    def layer(self, name: str, asking: str, states: str) -> str:
        """The next states of the tokens in `asking`, which attend to all of `states`."""
        sources = {"query": asking, "key": states, "value": states}
        projected = [self._linear(f"{name}.attention.self.{part}", source) for part, source in sources.items()]
        attended = self.node("MultiHeadAttention", projected, _RUNTIME, num_heads=self._heads)
        mixed = self._added(f"{name}.attention.output", attended, asking)
        widened = self.node("Gelu", [self._linear(f"{name}.intermediate.dense", mixed)], _RUNTIME)
        return self._added(f"{name}.output", widened, mixed)

    def first_token(self, states: str) -> str:
        return self.node("Gather", [states, self._constant(np.array([0], dtype=np.int64))], axis=1)

    def exact_linear(self, name: str, source: str) -> str:
        product = self.node("MatMul", [source, self._constant(self._weight(f"{name}.weight").T)])
        return self.node("Add", [product, self._constant(self._weight(f"{name}.bias"))])

    def node(self, operator: str, inputs: Sequence[str], domain: str = "", outputs: int = 1, **attributes: Any) -> str:
        names = [f"node{len(self._nodes)}.{number}" for number in range(outputs)]
        self._nodes.append(helper.make_node(operator, inputs, names, domain=domain, **attributes))
        return names[0]

    def serialized(self, output: str) -> bytes:
        inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, [1, "tokens"]) for name in _INPUTS]
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self._nodes, "cross-encoder", inputs, outputs, self._constants)
        operators = [helper.make_opsetid("", 17), helper.make_opsetid(_RUNTIME, 1)]
        return bytes(helper.make_model(graph, opset_imports=operators, ir_version=9).SerializeToString())

    def _linear(self, name: str, source: str) -> str:
        matrix = self._weight(f"{name}.weight").T
        scales = np.maximum(np.abs(matrix).max(axis=0), 1e-12) / _GREATEST_WEIGHT
        rounded, bias = np.round(matrix / scales).astype(np.int8), self._weight(f"{name}.bias")
        no_zero_point = ""
        inputs = [source, self._constant(rounded), self._constant(scales), no_zero_point, self._constant(bias)]
        return self.node("DynamicQuantizeMatMul", inputs, _RUNTIME)

    def _added(self, name: str, source: str, residual: str) -> str:
        total = self.node("Add", [self._linear(f"{name}.dense", source), residual])
        return self.node("LayerNormalization", [total, *self._norm(name)], epsilon=self._epsilon)

    def _norm(self, name: str) -> list[str]:
        return [self._constant(self._weight(f"{name}.LayerNorm.{part}")) for part in ("weight", "bias")]

    def _weight(self, name: str) -> Any:
        return self._weights[name].astype(np.float32)

    def _constant(self, array: Any) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name
