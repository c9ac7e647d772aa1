"""A BERT cross-encoder, run in NumPy from the weights that its makers publish. It blocks, so use a thread."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from heptad.errors import DefinitionError
from heptad.llm.embeddings import Floats, load_tokenizer, model_file

DEFAULT_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_KIND = (["BertForSequenceClassification"], "gelu")


@cache
def reranker(model: str = DEFAULT_RERANKER) -> "CrossEncoder":
    return CrossEncoder(model)


class CrossEncoder:
    def __init__(self, model: str) -> None:
        self._tokenizer = load_tokenizer(model)
        self._config = json.loads(Path(model_file(model, "config.json")).read_bytes())
        if (self._config.get("architectures"), self._config.get("hidden_act")) != _KIND:
            raise DefinitionError(f"{model} is not a BERT cross-encoder. Name one, such as {DEFAULT_RERANKER}.")
        from safetensors.numpy import load_file

        weights = load_file(model_file(model, "model.safetensors"))
        self._weights = {name.removeprefix("bert."): each.astype(np.float32) for name, each in weights.items()}

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        """How well each text answers the query. Higher is better."""
        return [self._score(query, text) for text in texts]

    def _score(self, query: str, text: str) -> float:
        [encoded] = self._tokenizer.encode_batch([(query, text)])
        places = {"word": list(encoded.ids), "token_type": list(encoded.type_ids), "position": range(len(encoded.ids))}
        x = np.sum([self._weights[f"embeddings.{kind}_embeddings.weight"][at] for kind, at in places.items()], axis=0)
        x = self._normed(x, "embeddings")
        for layer in (f"encoder.layer.{number}" for number in range(self._config["num_hidden_layers"])):
            attended = self._dense(self._attend(x, f"{layer}.attention.self"), f"{layer}.attention.output.dense")
            x = self._normed(x + attended, f"{layer}.attention.output")
            wide = self._dense(x, f"{layer}.intermediate.dense")
            gelu = 0.5 * wide * (1 + np.tanh(0.7978845608 * wide * (1 + 0.044715 * wide * wide)))
            x = self._normed(x + self._dense(gelu, f"{layer}.output.dense"), f"{layer}.output")
        return float(self._dense(np.tanh(self._dense(x[0], "pooler.dense")), "classifier")[-1])

    def _attend(self, x: Floats, name: str) -> Floats:
        shape = (len(x), self._config["num_attention_heads"], -1)
        q, k, v = (self._dense(x, f"{name}.{part}").reshape(shape).swapaxes(0, 1) for part in ("query", "key", "value"))
        logits = q @ k.swapaxes(1, 2) / q.shape[-1] ** 0.5
        shares = np.exp(logits - logits.max(-1, keepdims=True))
        return np.asarray(shares @ v / shares.sum(-1, keepdims=True)).swapaxes(0, 1).reshape(x.shape)

    def _dense(self, x: Floats, name: str) -> Floats:
        return x @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _normed(self, x: Floats, name: str) -> Floats:
        unit = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + self._config["layer_norm_eps"])
        return np.asarray(unit * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"])
