"""The model that users hold. Table readers are imported on first use, so ranking never waits for them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from adrank.core.errors import InputError
from adrank.core.progress import warn
from adrank.decision.pipeline import Decider
from adrank.decision.request import DEFAULT_FLOOR, Decision, Request, parse_request
from adrank.io import container
from adrank.io.schema import ReadOptions, read_options_from
from adrank.models.artifact import ModelArtifact
from adrank.text.words import STEMMER_VERSION

if TYPE_CHECKING:
    import polars as pl

    from adrank.evaluation.logs import EncodedLog, EncodedShard

REQUESTS_A_ROUND = 64


class Model:
    def __init__(self, artifact: ModelArtifact, checksum: int | None = None) -> None:
        self.artifact, self._checksum = artifact, checksum

    @property
    def summary(self) -> dict[str, Any]:
        """How it was trained: the method, the data, the settings chosen and the validation metrics."""
        return self.artifact.summary

    @property
    def method(self) -> str:
        return self.summary["method"]

    @cached_property
    def name(self) -> str:
        """The same for the same content, before and after saving."""
        return f"{self.method}-{self._checksum or container.checksum(self.artifact):016x}"

    @cached_property
    def _decider(self) -> Decider:
        return Decider(self.artifact, self.name)

    def __repr__(self) -> str:
        return f"<adrank.Model {self.method}, {len(self.artifact.inventory):,} ads>"

    def save(self, path: str | os.PathLike[str]) -> None:
        container.write(self.artifact, path, container.MODEL)

    def rank(self, request: Mapping[str, Any] | str | None = None, /, **fields: Any) -> Decision:
        """Retrieves, scores and runs the auction. Takes a request's fields, as keywords or as a mapping:

        query, page, candidates, categories, user_id, site, context, slots, floor, explain.
        """
        return self._decider.decide(_request_of(request, fields))

    def rank_all(self, requests: Iterable[Mapping[str, Any] | str]) -> list[Decision]:
        """The decisions that `rank` gives, but faster. An error has the request's `number`, from 0."""
        decider, decisions, waiting = self._decider, [], []
        for number, request in enumerate(requests):
            try:
                waiting.append(decider.check(_request_of(request, {})))
            except InputError as error:
                error.number = number
                raise
            if len(waiting) == REQUESTS_A_ROUND:
                decisions += decider.decide_all(waiting)
                waiting.clear()
        return decisions + decider.decide_all(waiting)

    def predict(
        self,
        log: Any,
        *,
        ads: Any = None,
        columns: Mapping[str, str] | None = None,
        ignore: Sequence[str] = (),
        encoding: str | None = None,
    ) -> pl.DataFrame:
        """The log's rows in order, with `ctr` (at their position) and `score` (log-odds at position 1)."""
        import polars as pl

        return pl.concat(
            self._viewer(
                log, read_options_from(columns, ignore, encoding), ads=ads, labelled=False
            ).predictions()
        )

    def write_predictions(
        self,
        log: Any,
        path: str | os.PathLike[str],
        *,
        ads: Any = None,
        columns: Mapping[str, str] | None = None,
        ignore: Sequence[str] = (),
        encoding: str | None = None,
    ) -> int:
        """`predict` for a log that need not fit in memory. Returns the number of rows."""
        from adrank.io.writing import write_pieces

        viewer = self._viewer(log, read_options_from(columns, ignore, encoding), ads=ads, labelled=False)
        write_pieces(viewer.predictions(), Path(path))
        return viewer.logs.frame.rows

    def _viewer(self, log: Any, reading: ReadOptions, **options: Any) -> EncodedLog:
        from adrank.evaluation.logs import EncodedLog

        return EncodedLog(self.artifact, log, reading, **options)

    def evaluate(
        self,
        log: Any,
        *,
        ads: Any = None,
        clicks: Any = None,
        negative_rate: float = 1.0,
        columns: Mapping[str, str] | None = None,
        ignore: Sequence[str] = (),
        encoding: str | None = None,
        gains: bool = False,
    ) -> dict[str, Any]:
        """With `gains`, also what each feature group is worth on this log."""
        reading = read_options_from(columns, ignore, encoding)
        return self._viewer(log, reading, ads=ads, clicks=clicks, negative_rate=negative_rate).evaluate(gains)

    def evaluate_judgments(
        self,
        judgments: Any,
        *,
        relevant_from: float | None = None,
        columns: Mapping[str, str] | None = None,
        ignore: Sequence[str] = (),
        encoding: str | None = None,
    ) -> dict[str, Any]:
        """Measures retrieval on a table of `query`, `ad_id` and `grade`."""
        from adrank.evaluation.judgments import evaluate_judgments

        return evaluate_judgments(
            self._decider, judgments, read_options_from(columns, ignore, encoding), relevant_from
        )

    def what_if(
        self,
        log: Any,
        *,
        floor: float | None = None,
        bids: Mapping[str, float] | None = None,
        against: Model | None = None,
        current_floor: float = DEFAULT_FLOOR,
        clicks: Any = None,
        negative_rate: float = 1.0,
        columns: Mapping[str, str] | None = None,
        ignore: Sequence[str] = (),
        encoding: str | None = None,
    ) -> dict[str, Any]:
        """The clicks and revenue that this model would have brought, with another floor or other bids."""
        from adrank.evaluation.what_if import what_if

        reading = read_options_from(columns, ignore, encoding)

        def see(artifact: ModelArtifact) -> EncodedShard:
            return Model(artifact)._viewer(log, reading, clicks=clicks, negative_rate=negative_rate).whole()

        return what_if(
            self.artifact, see, floor, bids or {}, against.artifact if against else None, current_floor
        )


def _request_of(request: Mapping[str, Any] | str | None, fields: dict[str, Any]) -> Request:
    if isinstance(request, str):
        request = {"query": request}
    if request is not None and not isinstance(request, Mapping):
        raise InputError(f"The request is a {type(request).__name__}. Give an object with its fields.")
    return parse_request({**(request or {}), **fields})


def load(path: str | os.PathLike[str]) -> Model:
    artifact, checksum = container.read(path, ModelArtifact, container.MODEL)
    if artifact.stemmer.split(".")[:2] != STEMMER_VERSION.split(".")[:2]:
        warn(
            "%s was trained with PyStemmer %s, not %s. A few words may not match until you train again.",
            path,
            artifact.stemmer,
            STEMMER_VERSION,
        )
    return Model(artifact, checksum)
