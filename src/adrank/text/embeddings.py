"""Static word vectors in Model2Vec's format, and a text's vector as the tf-idf weighted sum of its words'."""

from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from adrank.core.errors import InputError
from adrank.core.kernels import kernel, leaf, signed
from adrank.core.prefetch import prefetch
from adrank.core.ragged import Sparse, offsets_of, place_in

SHIPPED = Path(__file__).with_name("minilm")
# Vectors have this length, so that bytes hold them.
UNIT = 127
# A word whose first piece is less of it than this is a name, a code or nonsense, and gets no vector.
FIRST_PIECE = 0.6


class Embeddings(Struct, dict=True):
    tokenizer_json: np.ndarray
    table: np.ndarray  # int8 (tokens, dimensions)

    @staticmethod
    def load(source: str | None) -> Embeddings:
        """From a folder or by its name on the Hugging Face hub. None is the shipped table."""
        from safetensors.numpy import load_file

        folder = Path(source or SHIPPED)
        try:
            if not folder.is_dir():
                from huggingface_hub import snapshot_download

                folder = Path(
                    snapshot_download(str(source), allow_patterns=["model.safetensors", "tokenizer.json"])
                )
            tensors = load_file(folder / "model.safetensors")
            table = tensors["embeddings"][tensors.get("mapping", slice(None))].astype(np.float32)
            table *= tensors.get("weights", np.ones(1))[:, None]
            text = np.fromfile(folder / "tokenizer.json", np.uint8)
            embeddings = Embeddings(text, np.rint(table * (UNIT / np.abs(table).max())).astype(np.int8))
            if embeddings.tokenizer.get_vocab_size() > len(table):
                raise ValueError("it has fewer vectors than tokens")
        except Exception as error:  # The three libraries raise plain Exception, among others.
            raise InputError(
                f"The embeddings {source!r} cannot be loaded ({error}). Give a Model2Vec folder or hub name."
            ) from error
        return embeddings

    @cached_property
    def _definition(self) -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(self.tokenizer_json.tobytes().decode())
        tokenizer.padding = None
        return tokenizer

    @cached_property
    def tokenizer(self) -> Any:
        return self._definition.compile()

    @cached_property
    def _is_wordpiece(self) -> bool:
        """Other tokenizers mark the start of a word, so a word is not its own token."""
        return type(self._definition.model).__name__ == "WordPiece"

    def row_of(self, word: str) -> int:
        """Of a word in lower case, or else of its singular or its first piece. 0 if there is none."""
        find = self.tokenizer.token_to_id
        return find(word) or find(word.removesuffix("s")) or next(iter(self.pieces(word)), 0)

    def pieces(self, word: str) -> list[int]:
        if (
            word.isascii()
            and word.isalnum()
            and (whole := self.tokenizer.token_to_id(word))
            and self._is_wordpiece
        ):
            return [whole]
        ids = self.tokenizer.encode(word, add_special_tokens=False).ids
        if len(ids) < 2:
            return ids
        first_piece = self.tokenizer.decode(ids[:1]).strip()
        is_long = len(first_piece) >= max(FIRST_PIECE * len(word), 4)
        return ids if is_long and word.startswith(first_piece) else []

    def is_word(self, word: str) -> bool:
        """Whether it is one token, but for a plural's ending."""
        return any(
            len(ids := self.pieces(form)) == 1 and self.table[ids[0]].any()
            for form in {word, word.removesuffix("s")}
        )

    def of_words(self, words: list[str]) -> np.ndarray:
        pieces = list(map(self.pieces, words))
        columns = np.array([token for ids in pieces for token in ids], np.uint32)
        words_by_tokens = Sparse(
            offsets_of(list(map(len, pieces))), columns, np.ones(len(columns), np.float32)
        )
        return summed_vectors(words_by_tokens, self.table, columns[:0], self.table[:0])


@cache
def shipped_embeddings() -> Embeddings:
    return Embeddings.load(None)


@kernel
def summed_vectors(
    rows: Sparse, vectors: np.ndarray, further: np.ndarray, further_vectors: np.ndarray
) -> np.ndarray:
    """A column beyond `vectors` is looked up in `further`, which is sorted."""
    size = vectors.shape[1]
    out, total = np.zeros((len(rows.offsets) - 1, size), np.int8), np.empty(size, np.float32)
    for row in range(len(out)):
        total[:] = 0
        for at in range(rows.offsets[row], rows.offsets[row + 1]):
            column, value = signed(rows.columns[at]), rows.values[at]
            source = vectors
            if column >= len(vectors):
                source, column = further_vectors, place_in(further, rows.columns[at])
            for dimension in range(size if column >= 0 else 0):
                total[dimension] += value * source[column, dimension]
        squares = np.float32(0)
        for dimension in range(size):
            squares += total[dimension] * total[dimension]
        for dimension in range(size if squares else 0):
            out[row, dimension] = np.rint(total[dimension] * np.float32(UNIT / np.sqrt(squares)))
    return out


@leaf
def prefetch_row(vectors: np.ndarray, row: int) -> None:
    for at in range(0, vectors.shape[1] + 32, 64):
        prefetch(vectors, row * vectors.shape[1] + at)


@leaf
def dot(left: np.ndarray, one: int, right: np.ndarray, other: int) -> int:
    """Of two rows. Divided by UNIT² it is their cosine."""
    total = np.int32(0)
    for dimension in range(np.uint64(left.shape[1])):
        total = np.int32(total + np.int32(left[one, dimension]) * np.int32(right[other, dimension]))
    return signed(total)
