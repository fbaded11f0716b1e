"""Builds the static embedding table that ships in the package, in Model2Vec's format.

Each token of all-MiniLM-L6-v2, and each further word of a word list, goes through that model alone. The
vectors are centred, reduced by PCA and stored as bytes. No other text is used.

    pip install onnxruntime
    python scripts/distil_embeddings.py WORD_LIST    # SCOWL's, as in Debian's wamerican
"""

import json
import re
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from adrank.text.words import stem

TEACHER = "Xenova/all-MiniLM-L6-v2"  # sentence-transformers/all-MiniLM-L6-v2 as ONNX
DIMENSIONS = 96
FOLDER = Path(__file__).parents[1] / "src" / "adrank" / "text" / "minilm"


def vocabulary(teacher, word_list):
    known = teacher.get_vocab()
    tokens = sorted((token for token in known if re.fullmatch("(##)?[a-z0-9]+", token)), key=known.get)
    further = {}
    for word in sorted(word_list.read_text("utf-8").split(), key=len):
        if re.fullmatch("[a-z]{3,}", word):
            further.setdefault(stem(word), word)
    return tokens + sorted(word for word in further.values() if word not in known)


def embed(teacher, tokens):
    session = onnxruntime.InferenceSession(hf_hub_download(TEACHER, "onnx/model.onnx"))
    first, last, known = teacher.token_to_id("[CLS]"), teacher.token_to_id("[SEP]"), teacher.get_vocab()
    rows = [[first, known[token], last] if token in known else teacher.encode(token).ids for token in tokens]
    lengths, vectors = np.array(list(map(len, rows))), np.zeros((len(rows), 384), np.float32)
    for length in np.unique(lengths):
        same = np.flatnonzero(lengths == length)
        for chunk in np.array_split(same, len(same) // 512 + 1):
            ids = np.array([rows[at] for at in chunk])
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
            vectors[chunk] = session.run(None, inputs)[0].mean(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def main(word_list):
    teacher = Tokenizer.from_file(hf_hub_download(TEACHER, "tokenizer.json"))
    teacher.no_padding()
    tokens = vocabulary(teacher, word_list)
    vectors = embed(teacher, tokens)
    whole = np.array([not token.startswith("##") for token in tokens])
    vectors -= vectors[whole].mean(axis=0)
    vectors = vectors @ np.linalg.eigh(vectors[whole].T @ vectors[whole])[1][:, : -DIMENSIONS - 1 : -1]
    # An ending such as ##s says less about a word than its start does.
    vectors *= (
        np.array([min(len(token.lstrip("#")) / 6, 1) ** (1 + ("#" in token)) for token in tokens])[:, None]
        ** 0.75
    )
    table = np.rint(np.vstack([np.zeros(DIMENSIONS), vectors]) * 127 / np.abs(vectors).max()).astype(np.int8)
    student = Tokenizer(
        models.WordPiece({token: at for at, token in enumerate(["[UNK]", *tokens])}, unk_token="[UNK]")
    )
    student.normalizer, student.pre_tokenizer = (
        normalizers.BertNormalizer(),
        pre_tokenizers.BertPreTokenizer(),
    )
    FOLDER.mkdir(exist_ok=True)
    student.save(str(FOLDER / "tokenizer.json"), pretty=False)
    save_file({"embeddings": table}, FOLDER / "model.safetensors")
    (FOLDER / "config.json").write_text(
        json.dumps({"model_type": "model2vec", "hidden_dim": DIMENSIONS, "normalize": True}) + "\n"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
