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
TEACHER_DIMENSIONS = 384
DIMENSIONS = 96
BATCH_SIZE = 512
UNKNOWN_TOKEN = "[UNK]"
FOLDER = Path(__file__).parents[1] / "src" / "adrank" / "text" / "minilm"


def load_teacher_tokenizer():
    tokenizer = Tokenizer.from_file(hf_hub_download(TEACHER, "tokenizer.json"))
    tokenizer.padding = None
    return tokenizer.compile()


def vocabulary(tokenizer, word_list):
    """Returns the teacher's plain tokens in its order, then the shortest word of each stem in the list."""
    token_ids = tokenizer.get_vocab()
    tokens = [token for token in token_ids if re.fullmatch("(##)?[a-z0-9]+", token)]
    shortest_by_stem = {}
    for word in sorted(word_list.read_text("utf-8").split(), key=len):
        if re.fullmatch("[a-z]{3,}", word):
            shortest_by_stem.setdefault(stem(word), word)
    new_words = [word for word in shortest_by_stem.values() if word not in token_ids]
    return sorted(tokens, key=token_ids.get) + sorted(new_words)


def teacher_inputs(tokenizer, tokens):
    """Returns the ids of each token as a sentence by itself."""
    token_ids = tokenizer.get_vocab()
    inputs = []
    for token in tokens:
        if token in token_ids:
            # Encoding would take a piece such as ##s for three characters of text.
            inputs.append([token_ids["[CLS]"], token_ids[token], token_ids["[SEP]"]])
        else:
            inputs.append(tokenizer.encode(token).ids)
    return inputs


def embed(inputs):
    """Returns the teacher's unit vector for each list of ids."""
    session = onnxruntime.InferenceSession(hf_hub_download(TEACHER, "onnx/model.onnx"))
    lengths = np.array([len(ids) for ids in inputs])
    vectors = np.zeros((len(inputs), TEACHER_DIMENSIONS), np.float32)
    # Inputs of one length need no padding.
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        for batch in np.array_split(rows, len(rows) // BATCH_SIZE + 1):
            ids = np.array([inputs[row] for row in batch])
            feed = {
                "input_ids": ids,
                "attention_mask": np.ones_like(ids),
                "token_type_ids": np.zeros_like(ids),
            }
            hidden_states = session.run(None, feed)[0]
            vectors[batch] = hidden_states.mean(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def reduce_dimensions(vectors, tokens):
    """Projects the vectors onto the principal components of those that start a word."""
    starts_word = np.array([not token.startswith("##") for token in tokens])
    centred = vectors - vectors[starts_word].mean(axis=0)
    _, eigenvectors = np.linalg.eigh(centred[starts_word].T @ centred[starts_word])
    largest_first = eigenvectors[:, ::-1]
    return centred @ largest_first[:, :DIMENSIONS]


def token_weight(token):
    """Returns less for a short token, and less again for an ending such as ##s, which says little."""
    weight = min(len(token.removeprefix("##")) / 6, 1)
    if token.startswith("##"):
        weight **= 2
    return weight**0.75


def quantise(vectors):
    """Returns the vectors as bytes, after a row of zeros for the unknown token."""
    table = np.vstack([np.zeros(DIMENSIONS), vectors])
    return np.rint(table * 127 / np.abs(vectors).max()).astype(np.int8)


def save(tokens, table, folder):
    token_ids = {token: row for row, token in enumerate([UNKNOWN_TOKEN, *tokens])}
    tokenizer = Tokenizer(models.WordPiece(token_ids, unk_token=UNKNOWN_TOKEN))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    config = {"model_type": "model2vec", "hidden_dim": DIMENSIONS, "normalize": True}
    folder.mkdir(exist_ok=True)
    tokenizer.save(folder / "tokenizer.json", pretty=False)
    save_file({"embeddings": table}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config) + "\n")


def main(word_list):
    tokenizer = load_teacher_tokenizer()
    tokens = vocabulary(tokenizer, word_list)
    vectors = reduce_dimensions(embed(teacher_inputs(tokenizer, tokens)), tokens)
    vectors *= np.array([token_weight(token) for token in tokens])[:, None]
    save(tokens, quantise(vectors), FOLDER)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
