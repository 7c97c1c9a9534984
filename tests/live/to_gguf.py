"""Converts SmolLM2's safetensors to a Q8_0 GGUF file, without torch."""

import json

import gguf
import numpy as np

NORMAL_TOKEN, CONTROL_TOKEN = 1, 3
Q8_0 = gguf.GGMLQuantizationType.Q8_0


def convert(folder, destination):
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(destination, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, config, json.loads((folder / "tokenizer.json").read_bytes()))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for source_name, tensor in read_tensors(folder / "model.safetensors"):
        name = names.get_name(source_name, try_suffixes=(".weight",))
        if "q_proj" in source_name:
            tensor = interleave_rotary_halves(tensor, config["num_attention_heads"])
        elif "k_proj" in source_name:
            tensor = interleave_rotary_halves(tensor, config["num_key_value_heads"])
        if tensor.ndim == 1:
            writer.add_tensor(name, tensor)
        else:
            writer.add_tensor(name, gguf.quantize(tensor, Q8_0), raw_dtype=Q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def add_tokenizer(writer, config, tokenizer):
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([CONTROL_TOKEN if token in special else NORMAL_TOKEN for token in tokens])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def read_tensors(path):
    """Yields each bfloat16 tensor as float32, which is the same bits followed by 16 zeros."""
    file = np.memmap(path, mode="r")
    data_start = 8 + int(file[:8].view("<u8")[0])
    header = json.loads(bytes(file[8:data_start]))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        assert entry["dtype"] == "BF16", f"{name} is {entry['dtype']}"
        start, end = entry["data_offsets"]
        halves = np.array(file[data_start + start : data_start + end]).view("<u2")
        yield name, (halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"])


def interleave_rotary_halves(tensor, heads):
    return tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
