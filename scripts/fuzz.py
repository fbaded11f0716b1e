"""Fuzzes a parser. Anything but an answer or an InputError is a fault.

pip install atheris
python scripts/fuzz.py {model,token,keyword,duration,page} -max_total_time=60
"""

import struct
import sys
from contextlib import suppress
from pathlib import Path

import atheris
from xxhash import xxh3_64_intdigest

from adrank.core.errors import InputError
from adrank.index import keywords
from adrank.io import container
from adrank.io.durations import seconds_of
from adrank.io.state import Key, Secrets
from adrank.keywords.extractor import shipped_extractor
from adrank.models.artifact import ModelArtifact
from adrank.server.tokens import TokenCodec
from adrank.text.pages import page_text
from adrank.text.words import spellings

SAMPLE = (
    Path(__file__).parents[1] / "tests" / "models" / f"format-{container.MODEL.version}.adrank"
).read_bytes()
SEALER = TokenCodec(Secrets(b"salt", [Key(bytes(range(64)))]))


def model(data):
    """Writes over a real file's JSON and mends the checksum, which would otherwise refuse everything."""
    changed, at = bytearray(SAMPLE), 20 + int.from_bytes(data[:2]) % 30_000
    changed[at : at + len(data[2:])] = data[2:]
    changed[12:20] = struct.pack("<Q", xxh3_64_intdigest(changed[20:]))
    container.unpack(changed, ModelArtifact, container.MODEL, "fuzzed")


def token(data):
    assert SEALER.open(data.decode(errors="replace")) is None


def keyword(data):
    kind, words = keywords.parse(text := data.decode(errors="replace"))
    assert set(keywords.matching_keys(kind, words)) & keywords.query_keys({text}, len(words))
    keywords.banning_keys(kind, words)


def duration(data):
    assert seconds_of(data.decode(errors="replace")) >= 0


def page(data):
    (found,) = shipped_extractor().extract([page_text(html=data.decode(errors="replace"))])
    assert all(one.text and 0 < one.score <= 1 for one in found)


def run(data):
    with suppress(InputError):
        TARGET(data)


# Single functions, because numba cannot compile instrumented code.
for function in (
    container.unpack,
    seconds_of,
    TokenCodec.open,
    keywords.parse,
    keywords.query_keys,
    spellings,
    page_text,
):
    atheris.instrument_func(function)
TARGET = {one.__name__: one for one in (model, token, keyword, duration, page)}[sys.argv.pop(1)]
atheris.Setup(sys.argv, run)
atheris.Fuzz()
