"""A real model behind a real server, small enough for CI: SmolLM2-135M-Instruct on llama.cpp.

    uv run --group llama python scripts/llama_model.py [CACHE]

prints a base URL and serves until interrupted. Other scripts use `with llama_server(cache) as base_url:`.
The first start downloads the model and, unless llama-server is on PATH, conda-forge's CPU build of llama.cpp.
"""

import contextlib
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from filelock import FileLock
from huggingface_hub import snapshot_download

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL_NAME = "smollm2"
CONTEXT_TOKENS = 4096
START_TIMEOUT_S = 120

# The model's own template knows no tools. llama-server derives its parser and grammar from how this one shows a call.
CHAT_TEMPLATE = r"""
{%- macro text(content) %}
    {%- if content is string %}{{ content }}
    {%- else %}{% for part in content or [] %}{{ part.text }}{% endfor %}{% endif %}
{%- endmacro %}
{%- if tools %}
    {{- '<|im_start|>system\nYou can call these tools:\n' }}
    {%- for tool in tools %}{{ tool.function | tojson }}{{ '\n' }}{% endfor %}
    {{- 'To call one, write:\n<tool_call>\n{"name": NAME, "arguments": ARGUMENTS}\n</tool_call><|im_end|>\n' }}
{%- endif %}
{%- for message in messages %}
    {%- if message.role == 'tool' %}
        {{- '<|im_start|>user\n<tool_response>\n' + text(message.content) + '\n</tool_response>' }}
    {%- else %}
        {{- '<|im_start|>' + message.role + '\n' + text(message.content) }}
        {%- for call in message.tool_calls or [] %}
            {%- if message.content or not loop.first %}{{ '\n' }}{% endif %}
            {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
            {{- call.function.arguments | tojson }}
            {{- '}\n</tool_call>' }}
        {%- endfor %}
    {%- endif %}
    {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}
""".strip()


@contextlib.contextmanager
def llama_server(cache: Path) -> Iterator[str]:
    """Yields the base URL of a server on loopback. Its log is `llama-server.log` in the cache."""
    cache = cache.expanduser().resolve()
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / "prepare.lock"):
        program, model = find_server(cache), prepare_model(cache)
    port, log = free_port(), cache / "llama-server.log"
    options = {
        "--model": model,
        "--alias": MODEL_NAME,
        "--chat-template": CHAT_TEMPLATE,
        "--host": "127.0.0.1",
        "--port": port,
        "--threads": 1,
        "--parallel": 1,
        "--ctx-size": CONTEXT_TOKENS,
        "--cache-ram": 0,
    }
    command = [str(program), "--jinja", *(str(word) for option in options.items() for word in option)]
    one_thread = os.environ | {"MKL_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    with log.open("w") as output:
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=one_thread)
    try:
        wait_until_ready(server, port, log)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()  # it keeps nothing worth a graceful stop
        server.wait()


def find_server(cache: Path) -> Path:
    if on_path := shutil.which("llama-server"):
        return Path(on_path)
    marker = cache / "llama.cpp" / ".installed"
    if not marker.exists():
        subprocess.run([sys.executable, "-m", "heptad.stack.fetch", marker, "llama.cpp * cpu*"], check=True)
    return marker.parent / "bin" / "llama-server"


def prepare_model(cache: Path) -> Path:
    model = cache / f"{MODEL_NAME}.gguf"
    if not model.exists():
        source = snapshot_download(REPOSITORY, allow_patterns=["config.json", "tokenizer.json", "model.safetensors"])
        partial = model.with_suffix(".partial")
        convert(Path(source), partial)
        partial.rename(model)
    return model


def convert(source: Path, target: Path) -> None:
    config = json.loads((source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    add_tokenizer(writer, json.loads((source / "tokenizer.json").read_bytes()), config)
    add_weights(writer, source / "model.safetensors", config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict[str, Any], config: dict[str, Any]) -> None:
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def add_weights(writer: gguf.GGUFWriter, path: Path, config: dict[str, Any]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    eight_bits = gguf.GGMLQuantizationType.Q8_0
    for name, tensor in safetensors.deserialize(path.read_bytes()):
        # numpy has no bfloat16, which is the upper half of a float32.
        weights = (np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
        weights = weights.reshape(tensor["shape"])
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # Rotary embeddings pair a head's two halves in transformers, and neighbouring rows in llama.cpp.
            weights = weights.reshape(-1, 2, head_size // 2, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        gguf_name = names.get_name(name, try_suffixes=[".weight"])
        if weights.ndim == 1:
            writer.add_tensor(gguf_name, weights)
        else:
            writer.add_tensor(gguf_name, gguf.quantize(weights, eight_bits), raw_dtype=eight_bits)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until_ready(server: subprocess.Popen[bytes], port: int, log: Path) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    while server.poll() is None and time.monotonic() < deadline:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
        with contextlib.suppress(OSError), contextlib.closing(connection):
            connection.request("GET", "/health")
            if connection.getresponse().status == 200:
                return
        time.sleep(0.2)
    raise RuntimeError(f"llama-server did not start. The end of {log}:\n{log.read_text(errors='replace')[-2000:]}")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "~/.cache/heptad/llama")
    with contextlib.suppress(KeyboardInterrupt), llama_server(folder) as base_url:
        print(base_url, flush=True)
        signal.pause()
