"""Static word vectors in Model2Vec's format, and a text's vector as the tf-idf weighted sum of its words'."""

from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from adrank.core.errors import InputError
from adrank.core.kernels import kernel, leaf, signed
from adrank.core.prefetch import prefetch
from adrank.core.ragged import INDEX, Sparse, offsets_of, place_in

SHIPPED = Path(__file__).with_name("minilm")
# Vectors have this length, so that bytes hold them.
UNIT = 127
# A word whose first piece is less of it than this is a name, a code or nonsense, and gets no vector.
FIRST_PIECE = 0.6


class _Tokenizer(NamedTuple):
    compiled: Any
    is_wordpiece: bool  # other kinds mark the start of a word, so a word is not its own token


@lru_cache(4)
def _load_tokenizer(definition: bytes) -> _Tokenizer:
    """Models with the same embeddings share one tokenizer."""
    from tokenizers import Tokenizer, models

    tokenizer = Tokenizer.from_str(definition.decode())
    tokenizer.padding = None
    return _Tokenizer(tokenizer.compile(), isinstance(tokenizer.model, models.WordPiece))


class Embeddings(Struct, dict=True):
    tokenizer_json: np.ndarray
    table: np.ndarray  # int8 (tokens, dimensions)

    @staticmethod
    def load(source: str | None) -> Embeddings:
        """Reads a folder, or a model of the Hugging Face hub by its name. None is the shipped table."""
        from safetensors.numpy import load_file

        folder = Path(source or SHIPPED)
        try:
            if not folder.is_dir():
                from huggingface_hub import snapshot_download

                names = ["model.safetensors", "tokenizer.json"]
                folder = Path(snapshot_download(str(source), allow_patterns=names))
            tensors = load_file(folder / "model.safetensors")
            table = tensors["embeddings"][tensors.get("mapping", slice(None))].astype(np.float32)
            table *= tensors.get("weights", np.ones(1))[:, None]
            embeddings = Embeddings(
                tokenizer_json=np.fromfile(folder / "tokenizer.json", np.uint8),
                table=np.rint(table * (UNIT / np.abs(table).max())).astype(np.int8),
            )
            if embeddings.tokenizer.get_vocab_size() > len(table):
                raise ValueError("it has fewer vectors than tokens")
        except Exception as error:  # The three libraries raise plain Exception, among others.
            raise InputError(
                f"The embeddings {source!r} cannot be loaded ({error}). Give a Model2Vec folder or hub name."
            ) from error
        return embeddings

    @cached_property
    def _loaded(self) -> _Tokenizer:
        return _load_tokenizer(self.tokenizer_json.tobytes())

    @property
    def tokenizer(self) -> Any:
        return self._loaded.compiled

    def row_of(self, word: str) -> int:
        """Returns the row of a word in lower case, of its singular or of its first piece; or else 0."""
        find = self.tokenizer.token_to_id
        return find(word) or find(word.removesuffix("s")) or next(iter(self.pieces(word)), 0)

    def pieces(self, word: str) -> list[int]:
        """Returns the tokens that make a word's vector."""
        tokenizer, is_wordpiece = self._loaded
        if is_wordpiece and word.isascii() and word.isalnum() and (whole := tokenizer.token_to_id(word)):
            return [whole]
        tokens = tokenizer.encode(word, add_special_tokens=False).ids
        if len(tokens) < 2:
            return tokens
        first_piece = tokenizer.decode(tokens[:1]).strip()
        is_long = len(first_piece) >= max(FIRST_PIECE * len(word), 4)
        return tokens if is_long and word.startswith(first_piece) else []

    def is_word(self, word: str) -> bool:
        """Says whether a word is one token, but for a plural's ending."""
        for form in {word, word.removesuffix("s")}:
            tokens = self.pieces(form)
            if len(tokens) == 1 and self.table[tokens[0]].any():
                return True
        return False

    def of_words(self, words: list[str]) -> np.ndarray:
        """Returns a vector for each word."""
        pieces = list(map(self.pieces, words))
        tokens = np.array([token for word in pieces for token in word], INDEX)
        by_word = Sparse(offsets_of(list(map(len, pieces))), tokens, np.ones(len(tokens), np.float32))
        return summed_vectors(by_word, self.table, tokens[:0], self.table[:0])


@cache
def shipped_embeddings() -> Embeddings:
    return Embeddings.load(None)


@kernel
def summed_vectors(
    rows: Sparse, vectors: np.ndarray, outside_columns: np.ndarray, outside_vectors: np.ndarray
) -> np.ndarray:
    """Sums each row's vectors to length UNIT. A column beyond `vectors` is one of the sorted outside ones."""
    size = vectors.shape[1]
    sums = np.zeros((len(rows.offsets) - 1, size), np.int8)
    total = np.empty(size, np.float32)
    for row in range(len(sums)):
        total[:] = 0
        for i in range(rows.offsets[row], rows.offsets[row + 1]):
            source = vectors
            column = signed(rows.columns[i])
            if column >= len(vectors):
                source = outside_vectors
                column = place_in(outside_columns, rows.columns[i])
            if column >= 0:
                for dimension in range(size):
                    total[dimension] += rows.values[i] * source[column, dimension]
        squares = np.float32(0)
        for dimension in range(size):
            squares += total[dimension] * total[dimension]
        if squares:
            for dimension in range(size):
                sums[row, dimension] = np.rint(total[dimension] * np.float32(UNIT / np.sqrt(squares)))
    return sums


@leaf
def prefetch_row(vectors: np.ndarray, row: int) -> None:
    for byte in range(0, vectors.shape[1] + 32, 64):
        prefetch(vectors, row * vectors.shape[1] + byte)


@leaf
def dot(left: np.ndarray, left_row: int, right: np.ndarray, right_row: int) -> int:
    """Returns the dot product of two rows. Divided by UNIT² it is their cosine."""
    total = np.int32(0)
    for dimension in range(np.uint64(left.shape[1])):
        total = np.int32(total + np.int32(left[left_row, dimension]) * np.int32(right[right_row, dimension]))
    return signed(total)
