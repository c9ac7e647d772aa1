"""Texts as unit vectors: from a small ONNX model here, or from an HTTP endpoint.

Every call blocks, so an event loop makes it in a thread.
"""

import os
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from heptad.errors import DefinitionError, Unavailable

DEFAULT_EMBEDDINGS = "Xenova/all-MiniLM-L6-v2"
KEY_VARIABLE = "HEPTAD_EMBEDDINGS_KEY"
_MAX_TOKENS = 256
_LOCAL_BATCH = 16
_REMOTE_BATCH = 64

Floats = NDArray[np.float32]


class Embedder(Protocol):
    def embed(self, texts: Sequence[str]) -> Floats:
        """One row of length 1 for each of one or more texts, so that a dot product is a cosine."""


def local_models_work() -> bool:
    return all(map(find_spec, ("onnxruntime", "tokenizers", "huggingface_hub", "safetensors")))


@cache
def embedder(model: str = DEFAULT_EMBEDDINGS, base_url: str | None = None) -> Embedder:
    """With no `base_url`, `model` is a folder, or a Hugging Face repository that is downloaded once."""
    return _Endpoint(model, base_url) if base_url else _MeanPooled(model)


def load_tokenizer(model: str) -> Any:
    if not local_models_work():
        raise DefinitionError(f"Running {model} here needs an extra: pip install 'heptad[embeddings]'")
    from tokenizers import Padding, Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(model_file(model, "tokenizer.json"))
    tokenizer.truncation, tokenizer.padding = Truncation(max_length=_MAX_TOKENS), Padding()
    return tokenizer.compile()


class _MeanPooled:
    def __init__(self, model: str) -> None:
        self._tokenizer = load_tokenizer(model)
        import onnxruntime  # type: ignore[import-untyped, unused-ignore]

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        path = model_file(model, "onnx/model.onnx")
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self._input_names = [each.name for each in self._session.get_inputs()]

    def embed(self, texts: Sequence[str]) -> Floats:
        """Texts of like length go together, since each is padded to the longest of its batch."""
        order = np.argsort([len(each) for each in texts])
        parts = []
        for start in range(0, len(order), _LOCAL_BATCH):
            encoded = self._tokenizer.encode_batch([texts[i] for i in order[start : start + _LOCAL_BATCH]])
            tensors = {
                "input_ids": np.array([each.ids for each in encoded], np.int64),
                "attention_mask": np.array([each.attention_mask for each in encoded], np.int64),
                "token_type_ids": np.array([each.type_ids for each in encoded], np.int64),
            }
            tokens = self._session.run(None, {name: tensors[name] for name in self._input_names})[0]
            parts.append((tokens * tensors["attention_mask"][:, :, None]).sum(axis=1))
        return _unit(np.concatenate(parts, dtype=np.float32)[np.argsort(order)])


class _Endpoint:
    def __init__(self, model: str, base_url: str) -> None:
        import httpx

        key = os.environ.get(KEY_VARIABLE, "").strip()
        self._model = model
        self._client = httpx.Client(
            base_url=base_url, headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=60
        )

    def embed(self, texts: Sequence[str]) -> Floats:
        rows = []
        for start in range(0, len(texts), _REMOTE_BATCH):
            rows += self._ask(texts[start : start + _REMOTE_BATCH])
        return _unit(np.array(rows, np.float32))

    def _ask(self, texts: Sequence[str]) -> list[list[float]]:
        import httpx

        try:
            reply = self._client.post("embeddings", json={"model": self._model, "input": list(texts)})
        except httpx.HTTPError as error:
            raise Unavailable(f"The endpoint of {self._model} cannot be reached: {error!r}") from None
        if reply.status_code == 429 or reply.is_server_error:
            raise Unavailable(f"The endpoint of {self._model} answered {reply.status_code}. Try again.")
        try:
            by_index = {each["index"]: each["embedding"] for each in reply.json()["data"]}
            return [by_index[index] for index in range(len(texts))]
        except (ValueError, KeyError, TypeError):
            raise DefinitionError(
                f"The endpoint of {self._model} answered {reply.status_code} with no embeddings. "
                f"Check the model's name, that the URL ends as in /v1, and {KEY_VARIABLE}."
            ) from None


def model_file(model: str, name: str) -> str:
    if Path(model).is_dir():
        if not Path(model, name).is_file():
            raise DefinitionError(f"The folder {model} has no {name}.")
        return str(Path(model, name))
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(model, name)  # stored vectors need the model that made them, not a newer one
        return cached if isinstance(cached, str) else hf_hub_download(model, name)
    except Exception as error:
        raise DefinitionError(
            f"{name} of {model} cannot be downloaded ({type(error).__name__}). "
            "Name a Hugging Face repository that has it, or a folder."
        ) from error


def _unit(rows: Floats) -> Floats:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12), np.float32)
