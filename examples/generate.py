"""From a language model's name on Hugging Face to generated text, on the tuned module.

pip install '.[onnx,torch]' transformers
python examples/generate.py HuggingFaceTB/SmolLM2-135M-Instruct "The capital of France is"
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers

import tuner

CAPACITY = 256
LAYOUTS = ("gpt2", "llama")
"""The kinds of model whose logits ``Decoder`` is known to compute."""


class Cache(list[Any]):
    """The keys and the values of each layer, in turns."""

    def update(self, keys: Any, values: Any, layer: int, *_: Any, **__: Any) -> tuple[Any, Any]:
        for at, new in enumerate((keys, values), start=2 * layer):
            self[at] = torch.cat([self[at], new], dim=2)
        return self[2 * layer], self[2 * layer + 1]


class Decoder(torch.nn.Module):  # type: ignore[misc]
    """Takes new tokens and a cache, and gives the last token's logits and the longer cache."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Any, *past: Any) -> Any:
        cache, seen = Cache(past), past[0].shape[2]
        everything = torch.arange(seen + tokens.shape[1])
        positions = torch.arange(tokens.shape[1]) + seen
        mask = torch.where(everything <= positions[:, None], 0.0, torch.finfo(torch.float32).min)
        given = {"attention_mask": mask[None, None], "position_ids": positions[None]}
        hidden = self.model.base_model(tokens, past_key_values=cache, **given)[0]
        return self.model.get_output_embeddings()(hidden[:, -1:]), *cache


def empty_cache(config: Any, length: int = 0) -> list[Any]:
    """GPT-2's config names neither the heads of its keys nor their size."""
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    shape = (1, heads, length, size)
    return [np.zeros(shape, np.float32) for _ in range(2 * config.num_hidden_layers)]


def export_onnx(model: Any, path: Path) -> None:
    cache = empty_cache(model.config, 3)
    names = [f"past{n}" for n in range(len(cache))]
    torch.onnx.export(
        Decoder(model).eval(),
        (torch.ones(1, 5, dtype=torch.int64), *map(torch.from_numpy, cache)),
        path,
        input_names=["tokens", *names],
        dynamic_axes={"tokens": {1: "new"}} | {name: {2: "seen"} for name in names},
        opset_version=17,
        dynamo=False,
    )
    onnx.save(onnx.load(path), path, save_as_external_data=True, location=f"{path.name}.data")


def calls_of(config: Any, prompt: int, generated: int) -> list[str]:
    """One call reads the prompt, and many add a token each. The last input is the cache's use."""
    first, *_ = arrays = empty_cache(config, CAPACITY)
    cache = f"{len(arrays)}*{'x'.join(map(str, first.shape))}xf32"
    step = f"1x1xi64 {cache} {prompt + generated // 2}xi64 weight={generated}"
    return [f"1x{prompt}xi64 {cache} 0xi64", step]


def main(name: str, prompt: str, folder: Path = Path("generated")) -> None:
    if (kind := transformers.AutoConfig.from_pretrained(name).model_type) not in LAYOUTS:
        sys.exit(f"{name} is a {kind} model, and this example serves only {' and '.join(LAYOUTS)}")
    folder = folder / name.replace("/", "--")
    folder.mkdir(parents=True, exist_ok=True)
    options = {"attn_implementation": "eager", "dtype": torch.float32}
    model = transformers.AutoModelForCausalLM.from_pretrained(name, **options)
    if not (path := folder / "model.onnx").exists():
        export_onnx(model, path)
    calls = calls_of(model.config, prompt=128, generated=64)
    tuner.export(
        path,
        calls=calls,
        fixed_cache=True,
        external_weights=True,
        threads=1,
        out=folder,
        budget="10m",
    )

    session, tokenizer = tuner.load(folder), transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(prompt).input_ids
    while len(tokens) < 100 and tokens[-1] != tokenizer.eos_token_id:
        (logits,) = session.run(None, {"tokens": [tokens[session.cache_length :]]})
        tokens.append(int(logits.argmax()))
    print(tokenizer.decode(tokens))


if __name__ == "__main__":
    main(name=sys.argv[1], prompt=sys.argv[2])
