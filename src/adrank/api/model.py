"""The model that users hold. Table readers are imported on first use, so ranking never waits for them."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any

from adrank.core.errors import InputError
from adrank.decision.engine import Conditions, Engine
from adrank.decision.parse import ParsedRequest, parse
from adrank.decision.pipeline import decide
from adrank.decision.request import DEFAULT_FLOOR, Decision, Request, read_request
from adrank.io.schema import check_names_used, read_options_from
from adrank.models.artifact import ModelArtifact
from adrank.models.file import model_name, read_model, write_model

if TYPE_CHECKING:
    import polars as pl

REQUESTS_A_BATCH = 64


class Model:
    def __init__(self, artifact: ModelArtifact, name: str | None = None) -> None:
        self.artifact = artifact
        self._name = name

    @property
    def summary(self) -> dict[str, Any]:
        """How it was trained: the method, the data, the settings chosen and the validation metrics."""
        return self.artifact.summary | {"depends_on": self.artifact.dependencies}

    @property
    def method(self) -> str:
        return self.artifact.summary["method"]

    @cached_property
    def name(self) -> str:
        """A name that is the same for the same content, before and after saving."""
        return self._name or model_name(self.artifact)

    @cached_property
    def _engine(self) -> Engine:
        return Engine(self.artifact, self.name)

    def __repr__(self) -> str:
        return f"<adrank.Model {self.method}, {len(self.artifact.inventory):,} ads>"

    def save(self, path: str | os.PathLike[str]) -> None:
        write_model(self.artifact, path)

    def rank(self, request: Mapping[str, Any] | str | None = None, /, **fields: Any) -> Decision:
        """Retrieves, scores and runs the auction. It takes a request's fields, as keywords or as a mapping:

        query, page, product_id, candidates, categories, exclude, min_relevance, ads_per_advertiser,
        allow_sensitive, user_id, site, context, slots, floor, explain, why.
        """
        return decide(self._engine, [self._parse(request, fields)], Conditions(time.time()))[0]

    def rank_all(self, requests: Iterable[Mapping[str, Any] | str]) -> list[Decision]:
        """Gives the decisions that `rank` gives, but faster. An error has the request's `number`, from 0."""
        decisions: list[Decision] = []
        for batch in batched(requests, REQUESTS_A_BATCH, strict=False):
            parsed = []
            try:
                for request in batch:
                    parsed.append(self._parse(request, {}))
            except InputError as error:
                error.number = len(decisions) + len(parsed)
                raise
            decisions += decide(self._engine, parsed, Conditions(time.time()))
        return decisions

    def _parse(self, request: Mapping[str, Any] | str | None, fields: dict[str, Any]) -> ParsedRequest:
        if isinstance(request, str):
            request = {"query": request}
        if request is not None and not isinstance(request, Mapping):
            raise InputError(f"The request is a {type(request).__name__}. Give an object with its fields.")
        return parse(self._engine, read_request({**(request or {}), **fields}, Request))

    def predict(
        self,
        log: Any,
        *,
        ads: Any = None,
        columns: Mapping[str, str] | None = None,
        ignore: Sequence[str] = (),
        encoding: str | None = None,
    ) -> pl.DataFrame:
        """Returns the log's rows with `ctr` (at their position) and `score` (the log-odds at position 1)."""
        import polars as pl

        from adrank.evaluation.logs import EncodedLog, LogSource

        source = LogSource(log, read_options_from(columns, ignore, encoding), ads=ads, labelled=False)
        return pl.concat(EncodedLog(self.artifact, source).predictions())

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
        """This is `predict` for a log that need not fit in memory. It returns the number of rows."""
        from adrank.evaluation.logs import EncodedLog, LogSource
        from adrank.io.writing import write_pieces

        source = LogSource(log, read_options_from(columns, ignore, encoding), ads=ads, labelled=False)
        encoded = EncodedLog(self.artifact, source)
        write_pieces(encoded.predictions(), Path(path))
        return encoded.logs.frame.rows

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
        """Measures the model on a log. With `gains`, it also says what each feature group is worth there."""
        from adrank.evaluation.logs import EncodedLog, LogSource

        options = read_options_from(columns, ignore, encoding)
        source = LogSource(log, options, ads=ads, clicks=clicks, negative_rate=negative_rate)
        return EncodedLog(self.artifact, source).evaluate(gains)

    def evaluate_judgments(
        self,
        judgments: Any,
        *,
        relevant_from: float | None = None,
        columns: Mapping[str, str] | None = None,
        ignore: Sequence[str] = (),
        encoding: str | None = None,
    ) -> dict[str, Any]:
        """Measures search ads on a table of `query`, `ad_id` and `grade`."""
        from adrank.evaluation.judgments import evaluate_judgments
        from adrank.io.judgments import read_judgments

        options = read_options_from(columns, ignore, encoding)
        graded = read_judgments(judgments, options, relevant_from)
        check_names_used(options, graded.headers)
        return evaluate_judgments(self._engine, graded)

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
        """Estimates the clicks and revenue that this model would have brought, with another floor or bids."""
        from adrank.evaluation.logs import LogSource
        from adrank.evaluation.what_if import Change, what_if

        options = read_options_from(columns, ignore, encoding)
        change = Change(
            floor=current_floor if floor is None else floor,
            bids=bids or {},
            current_floor=current_floor,
            current_model=against.artifact if against else None,
        )
        return what_if(
            self.artifact, LogSource(log, options, clicks=clicks, negative_rate=negative_rate), change
        )


def load(path: str | os.PathLike[str]) -> Model:
    return Model(*read_model(path))
