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
from adrank.models.migrations import MIGRATIONS
from adrank.server.tokens import TokenCodec
from adrank.text.pages import page_text
from adrank.text.words import spellings

SAMPLES = Path(__file__).parents[1] / "tests" / "samples"
SAMPLE = (SAMPLES / f"format-{container.MODEL.version}.adrank").read_bytes()
# The checksum covers all that follows it.
CHECKSUM = slice(12, 20)
CODEC = TokenCodec(Secrets(b"salt", [Key(bytes(range(64)))]))


def model(data):
    """Writes over a real file's JSON and mends the checksum, which would otherwise refuse everything."""
    offset = CHECKSUM.stop + int.from_bytes(data[:2]) % 30_000
    patch = data[2:]
    changed = bytearray(SAMPLE)
    changed[offset : offset + len(patch)] = patch
    changed[CHECKSUM] = struct.pack("<Q", xxh3_64_intdigest(changed[CHECKSUM.stop :]))
    container.from_bytes(changed, ModelArtifact, container.MODEL, "fuzzed", MIGRATIONS)


def token(data):
    assert CODEC.open(data.decode(errors="replace")) is None


def keyword(data):
    text = data.decode(errors="replace")
    parsed = keywords.parse(text)
    assert set(keywords.matching_keys(parsed)) & keywords.query_keys({text}, len(parsed.words))
    keywords.banning_keys(parsed)


def duration(data):
    assert seconds_of(data.decode(errors="replace")) >= 0


def page(data):
    (phrases,) = shipped_extractor().extract([page_text(html=data.decode(errors="replace"))])
    assert all(phrase.text and 0 < phrase.score <= 1 for phrase in phrases)


TARGETS = {target.__name__: target for target in (model, token, keyword, duration, page)}
# Only single functions are instrumented, because numba cannot compile instrumented code.
INSTRUMENTED = [
    container.from_bytes,
    seconds_of,
    TokenCodec.open,
    keywords.parse,
    keywords.query_keys,
    spellings,
    page_text,
]


def main():
    target = TARGETS[sys.argv.pop(1)]

    def run(data):
        with suppress(InputError):
            target(data)

    for function in INSTRUMENTED:
        atheris.instrument_func(function)
    atheris.Setup(sys.argv, run)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
