"""Fetch a model from huggingface.co: a GGUF file as it is, or SmolLM2 weights converted to one."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import huggingface_hub as hub
import ml_dtypes  # noqa: F401  (registers bfloat16, the weights' type, with numpy)
import numpy as np
from safetensors import safe_open
from tqdm import tqdm  # type: ignore[import-untyped]

from wayline.state.errors import AuthorError, ProviderError

_SOURCES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def fetch(name: str, target: Path, say: Callable[[str], None]) -> None:
    repository, _, wanted = name.partition(":")
    try:
        sizes = {
            file.rfilename: file.size or 0 for file in hub.model_info(repository, files_metadata=True).siblings or []
        }
        chosen = _choose(repository, [file for file in sizes if file.endswith(".gguf")], wanted)
        if not chosen and "smollm2" not in repository.lower():
            raise AuthorError(
                f"{repository} holds no GGUF file, and only SmolLM2 is converted. Name a GGUF repository."
            )
        files = [chosen] if chosen else _SOURCES
        size = sum(sizes.get(file, 0) for file in files) / 1e9
        amount = f" ({size:.1f} GB)" if size else ""
        copy = "" if chosen else f" An 8-bit copy, half that size, goes to {target.parent}."
        say(f"Downloading {repository}{amount} from huggingface.co to {hub.constants.HF_HUB_CACHE}, once.{copy}")
        paths = [Path(hub.hf_hub_download(repository, file)) for file in files]
    except AuthorError:
        raise
    except Exception as error:  # the hub's client raises those of its HTTP library as well as its own
        cause = str(error).strip().partition("\n")[0]
        raise ProviderError(
            f"Could not download {repository}: {cause} Check the name and the network, and run again."
        ) from error
    if chosen:
        target.symlink_to(paths[0].resolve())
    else:
        _convert(paths, target)


def _choose(repository: str, files: list[str], wanted: str) -> str | None:
    whole = [file for file in files if not re.search(r"-of-\d+|mmproj", file)]
    for quantisation in [wanted] if wanted else ["q8_0", "q4_k_m", ""]:
        if found := [file for file in whole if quantisation.lower() in file.lower()]:
            return found[0]
    if files or wanted:
        raise AuthorError(
            f"{repository} has no single GGUF file that matches {wanted!r}. It has: {', '.join(files) or 'none'}."
        )
    return None


def _convert(paths: list[Path], target: Path) -> None:
    config, tokenizer, chat = (json.loads(path.read_bytes()) for path in paths[:3])
    out = gguf.GGUFWriter(target, "llama")
    _describe_network(out, config)
    _describe_tokenizer(out, tokenizer, config)
    out.add_chat_template(chat["chat_template"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    # The hub keeps the two rotary halves of each head apart, and llama.cpp wants their rows in turn.
    in_turn = np.arange(head_size).reshape(2, -1).T.ravel()
    with safe_open(paths[3], "np") as weights:
        for name in tqdm(weights.keys(), desc="Converting", unit="tensor"):
            tensor = weights.get_tensor(name).astype(np.float32)
            if re.search(r"\.[qk]_proj\.", name):
                tensor = tensor.reshape(-1, head_size, tensor.shape[1])[:, in_turn].reshape(tensor.shape)
            kind = gguf.GGMLQuantizationType["Q8_0" if tensor.ndim > 1 else "F32"]
            out.add_tensor(
                str(names.get_name(name, try_suffixes=[".weight"])), gguf.quantize(tensor, kind), raw_dtype=kind
            )
    for write in (out.write_header_to_file, out.write_kv_data_to_file, out.write_tensors_to_file, out.close):
        write()


def _describe_network(out: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    out.add_block_count(config["num_hidden_layers"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_rope_freq_base(config["rope_theta"])


def _describe_tokenizer(out: gguf.GGUFWriter, tokenizer: dict[str, Any], config: dict[str, Any]) -> None:
    by_id = {id: token for token, id in tokenizer["model"]["vocab"].items()}
    control = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list([by_id[id] for id in range(len(by_id))])
    out.add_token_types([gguf.TokenType["CONTROL" if id in control else "NORMAL"] for id in range(len(by_id))])
    out.add_token_merges([" ".join(pair) if isinstance(pair, list) else pair for pair in tokenizer["model"]["merges"]])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)
