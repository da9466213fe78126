"""Writes a Llama-style model for each runtime, at each width of its weights."""

import logging
from pathlib import Path
from typing import Any

GROUP = 32
_LAYER = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


def quantize_onnx(source: Path, path: Path, bits: int) -> None:
    """Writes ``MatMulNBits`` with symmetric groups, as llama.cpp's Q4_0 and Q8_0 have them.

    With 4 bits it asks for activations of 8 bits, which llama.cpp always takes.
    """
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    logging.disable(logging.INFO)
    quantizer = MatMulNBitsQuantizer(
        onnx.load(source), bits, GROUP, is_symmetric=True, accuracy_level=4 if bits == 4 else None
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(path), use_external_data_format=True)


def write_gguf(model: Any, path: Path, bits: int) -> None:
    """Has no tokenizer, and an embedding that also serves as the output layer."""
    import gguf

    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = {"embed_tokens": "token_embd", "norm": "output_norm"}
    for layer in range(config.num_hidden_layers):
        names |= {f"layers.{layer}.{old}": f"blk.{layer}.{new}" for old, new in _LAYER.items()}
    kind = gguf.GGMLQuantizationType[f"Q{bits}_0"]
    for old, new in names.items():
        array = model.model.get_parameter(f"{old}.weight").detach().numpy()
        if new.endswith(("attn_q", "attn_k")):  # llama.cpp rotates neighbours, and not halves.
            halves = array.reshape(-1, 2, config.head_dim // 2, array.shape[1])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        if array.ndim == 1:
            writer.add_tensor(f"{new}.weight", array)
        else:
            writer.add_tensor(f"{new}.weight", gguf.quantize(array, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
