"""Random language models in the layout of Hugging Face's, over the synthetic data's syllables."""

import functools
import json

import numpy as np
from safetensors.numpy import save_file

from nnr_jax.data.synthetic.articles import SYLLABLES
from nnr_jax.files import cache_folder

WIDTH, INNER, LAYERS, POSITIONS = 8, 12, 3, 40
PIECES = [
    "[CLS]",
    "[PAD]",
    "[SEP]",
    "[UNK]",
    *SYLLABLES,
    *(f"##{syllable}" for syllable in SYLLABLES),
]


@functools.cache
def tiny_bert(kind="bert", width=WIDTH):
    return str(write_bert(cache_folder() / f"tiny-{kind}-{width}", kind, width))


def write_bert(folder, kind="bert", width=WIDTH, seed=0, rename=lambda name: name):
    folder.mkdir(parents=True, exist_ok=True)
    config = {
        "model_type": kind,
        "vocab_size": len(PIECES),
        "hidden_size": width,
        "num_attention_heads": 2,
        "intermediate_size": INNER,
        "num_hidden_layers": LAYERS,
        "max_position_embeddings": POSITIONS,
        "type_vocab_size": 2,
        "pad_token_id": 1,
        "layer_norm_eps": 1e-5,
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(_tokenizer()))
    arrays = _weights(width, np.random.default_rng(seed))
    save_file(
        {rename(n): array.astype("f") for n, array in arrays.items()}, folder / "model.safetensors"
    )
    return folder


def _weights(width, random):
    tables = {"word": len(PIECES), "position": POSITIONS, "token_type": 2}
    arrays = {
        f"embeddings.{name}_embeddings.weight": random.normal(
            0, 1 if name == "word" else 0.2, (rows, width)
        )
        for name, rows in tables.items()
    }
    shapes = {f"attention.self.{part}": (width, width) for part in ("query", "key", "value")}
    shapes |= {"attention.output.dense": (width, width), "output.dense": (width, INNER)}
    shapes |= {"intermediate.dense": (INNER, width)}
    norms = ["embeddings"]
    for layer in (f"encoder.layer.{number}" for number in range(LAYERS)):
        norms += [f"{layer}.attention.output", f"{layer}.output"]
        for name, shape in shapes.items():
            arrays[f"{layer}.{name}.weight"] = random.normal(0, 0.7 * shape[1] ** -0.5, shape)
            arrays[f"{layer}.{name}.bias"] = random.normal(0, 0.1, shape[0])
    for name in norms:
        arrays[f"{name}.LayerNorm.weight"] = random.normal(1, 0.1, width)
        arrays[f"{name}.LayerNorm.bias"] = random.normal(0, 0.1, width)
    return arrays


def _tokenizer():
    """It pads and cuts by itself, as those of sentence-transformers do."""
    padding = {"strategy": {"Fixed": 32}, "direction": "Right", "pad_to_multiple_of": None}
    return {
        "version": "1.0",
        "truncation": {"max_length": 5, "strategy": "LongestFirst", "stride": 0},
        "padding": {**padding, "pad_id": 1, "pad_type_id": 0, "pad_token": "[PAD]"},
        "added_tokens": [],
        "normalizer": None,
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 2], "cls": ["[CLS]", 0]},
        "decoder": None,
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {piece: number for number, piece in enumerate(PIECES)},
        },
    }
