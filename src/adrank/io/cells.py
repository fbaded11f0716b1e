"""Turns columns as people write them into ids, numbers, money, clicks and lists."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from adrank.core.errors import InputError
from adrank.core.money import MAX_MONEY, MICROS
from adrank.io.raw import ROW, RawTable, place_of_row
from adrank.io.schema import ColumnKind

_CURRENCY = r"\p{Sc}|\b(?:USD|EUR|GBP|JPY|CHF|CAD|AUD|INR)\b"
_NO_NUMBER = ["-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"]
# The pattern of a number under each decimal mark.
# The other mark may group digits, in the Western or the Indian way.
_NUMBER_PATTERNS = {
    mark: rf"^[+-]?(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{2,3}})*[{group}][0-9]{{3}})"
    rf"(?:[{mark}][0-9]*)?(?:e[+-]?[0-9]+)?$"
    for mark, group in ((".", ", '’"), (",", ". '’"))
}
_BOOLEAN_WORDS = dict.fromkeys(["true", "t", "yes", "y"], "1") | dict.fromkeys(["false", "f", "no", "n"], "0")
_ID_HEADER = re.compile(r"(^|[\W_])(?i:id|hash|code|zip)$|[a-z]I[dD]$")
_QUOTED_LIST = r"""^\[\s*(?:(?:"[^"]*"|'[^']*')[\s,]*)*\]$"""
MAX_COUNT = 10**12


def stripped(values: pl.Series) -> pl.Series:
    """Removes the spaces around text. An empty cell, or an ad platform's `--`, becomes null."""
    if values.dtype in (pl.Categorical, pl.Enum, pl.Null):
        values = values.cast(pl.String)
    if values.dtype == pl.Binary:
        # Some writers store text as bytes. Other bytes, such as an image, stay as they are.
        with suppress(pl.exceptions.PolarsError):
            values = values.cast(pl.String)
    if values.dtype == pl.String:
        text = pl.first().str.strip_chars()
        return values.to_frame().select(pl.when(~text.is_in(["", "--"])).then(text)).to_series()
    return values.fill_nan(None) if values.dtype.is_float() else values


@dataclass
class Cells:
    """Parses one column of one file. Each method gives typed values, or an error that names the row."""

    table: RawTable
    header: str

    @cached_property
    def values(self) -> pl.Series:
        return self.table.frame[self.header]

    def refuse(self, wrong: pl.Series, problem: str, remedy: str) -> None:
        """Raises an error that names the first row for which `wrong` is true, if there is one."""
        if not wrong.any():
            return
        first = wrong.arg_true()[0]
        count = wrong.sum()
        value = "an empty cell" if self.values[first] is None else repr(str(self.values[first])[:80])
        place = place_of_row(self.table.place, self.table.format, self.table.frame[ROW][first])
        raise InputError(
            f"{place}, column {self.header!r}: "
            f"{value} {problem} ({count:,} {'row' if count == 1 else 'rows'} in all). {remedy}"
        )

    def as_text(self) -> pl.Series:
        values = self.values
        if values.dtype == pl.Binary:
            remedy = "Export the column as UTF-8 text, or leave it out with --ignore."
            self.refuse(values.is_not_null(), "is in a column of bytes that are not text", remedy)
        if values.dtype.is_nested() or values.dtype == pl.Object:
            self.refuse(
                values.is_not_null(),
                "is not a single value",
                "Flatten the column, or leave it out with --ignore.",
            )
            return pl.repeat(None, len(values), dtype=pl.String, eager=True)
        text = values.cast(pl.String)
        # A table with gaps turns whole numbers into floats, and 7 must stay 7.
        if values.dtype.is_float() or _all_end_in_point_zero(text):
            return text.str.strip_suffix(".0")
        return text

    def as_id(self) -> pl.Series:
        """Returns ids as text, and refuses those that have lost digits on the way."""
        remedy = "Export the ids as text."
        if self.values.dtype.is_float():
            exact_below = 2.0 ** (24 if self.values.dtype == pl.Float32 else 53)
            self.refuse(self.values.abs() >= exact_below, "is an id that lost digits as a float", remedy)
        text = self.as_text()
        self.refuse_rounded_numbers()
        if text.str.contains("+", literal=True).any():
            self.refuse(
                text.str.contains(r"^\d(\.\d+)?[Ee]\+\d+$"), "is an id that a spreadsheet rounded", remedy
            )
        return text

    def refuse_rounded_numbers(self) -> None:
        """Refuses the ids that a sheet stored as numbers, if they were too long to keep every digit."""
        if self.table.rounded_numbers and self.values.dtype == pl.String:
            numbers = self.values.cast(pl.Float64, strict=False).abs()
            self.refuse(
                numbers.is_in(self.table.rounded_numbers),
                "is an id that a spreadsheet rounded, as it keeps 15 digits of a number",
                "Format the column as text, and fill it again from the source.",
            )

    def as_list(self) -> pl.Series:
        """Returns each cell's distinct items, in the order that they were written."""
        if isinstance(self.values.dtype, pl.List | pl.Array) and not self.values.dtype.inner.is_nested():
            lists = self.values.cast(pl.List(pl.String))
        else:
            self.refuse_rounded_numbers()
            # A list that pandas or JSON wrote into a cell, or text split on |.
            text = pl.first()
            unquoted = pl.element().str.slice(1).str.head(-1)
            quoted_items = text.str.extract_all(r""""[^"]*"|'[^']*'""").list.eval(unquoted)
            items = pl.when(text.str.contains(_QUOTED_LIST)).then(quoted_items).otherwise(text.str.split("|"))
            lists = self.as_text().to_frame().select(items).to_series()
        item = pl.element().str.strip_chars()
        return lists.list.eval(item.filter(item != "")).list.unique(maintain_order=True)

    def as_number(self) -> pl.Series:
        """Returns floats. NaN and infinity count as missing."""
        numbers = self._numbers(self.values)
        return numbers.set(~numbers.is_finite().fill_null(True), None)

    def as_share(self) -> pl.Series:
        numbers = self._numbers(self.values)
        self.refuse((numbers < 0) | (numbers > 1), "is not a probability", "Give values from 0 to 1.")
        return numbers

    def as_count(self) -> pl.Series:
        return self._counts(self.values, "is not a whole number of 0 or more")

    def as_click(self) -> pl.Series:
        values = self.values
        if values.dtype == pl.String:
            integers = values.cast(pl.Int64, strict=False)
            if integers.null_count() > values.null_count():
                values = values.str.to_lowercase().replace(_BOOLEAN_WORDS)
        return self._counts(values, "is not a click: 0 or 1, yes or no, true or false")

    def as_money(self) -> pl.Series:
        """Returns amounts in micros, which are millionths of the currency's main unit."""
        if self.values.dtype == pl.String:
            signs = self.values.str.extract(f"({_CURRENCY})")
            if signs.null_count() < len(signs):
                self.refuse(
                    signs != signs.drop_nulls()[0], "is in a second currency", "Convert the column to one."
                )
            self.refuse(
                self.values.str.contains("[%¢]"), "is not an amount of money", "Give it in the main unit."
            )
        amounts = self._numbers(self.values)
        self.refuse(
            ~amounts.is_between(0, MAX_MONEY), f"is not an amount from 0 to {MAX_MONEY:,}", "Correct it."
        )
        return (amounts * MICROS).round().cast(pl.Int64)

    def as_money_or_blank(self) -> pl.Series:
        """Returns micros, where only a blank cell means none, so that `N/A` cannot lift a budget."""
        amounts = self.as_money()
        self.refuse(
            self.values.is_not_null() & (amounts.is_null() | (self.values.dtype == pl.Boolean)),
            "is not an amount of money",
            "Write the amount, or leave the cell empty if there is none.",
        )
        return amounts

    def feature_kind(self) -> ColumnKind | None:
        """Guesses what a column outside the schema holds. Returns None if it cannot be a feature."""
        values = self.values.drop_nulls()
        dtype = values.dtype
        if isinstance(dtype, pl.List | pl.Array):
            inner = dtype.inner
            return None if inner.is_nested() or inner.is_float() else "list"
        if values.is_empty() or dtype.is_nested() or dtype in (pl.Object, pl.Binary):
            return None
        if _ID_HEADER.search(self.header) or dtype == pl.Boolean:
            return "category"
        if dtype == pl.String:
            return _kind_of_text(values)
        if dtype in (pl.Date, pl.Datetime):
            return "time"
        return "number" if dtype.is_numeric() else "category"

    def _counts(self, values: pl.Series, problem: str) -> pl.Series:
        numbers = self._numbers(values, whole=True, problem=problem)
        self.refuse(~numbers.is_between(0, MAX_COUNT) | (numbers != numbers.floor()), problem, "Correct it.")
        return numbers.cast(pl.Int64)

    def _numbers(self, values: pl.Series, whole: bool = False, problem: str = "is not a number") -> pl.Series:
        if values.dtype.is_numeric() or values.dtype == pl.Boolean:
            return values.cast(pl.Float64)
        if values.dtype != pl.String:
            self.refuse(values.is_not_null(), problem, "Correct it.")
            return pl.repeat(None, len(values), dtype=pl.Float64, eager=True)
        integers = values.cast(pl.Int64, strict=False)
        if integers.null_count() == values.null_count():
            return integers.cast(pl.Float64)
        numbers = self._formatted_numbers(_digits(values), whole, problem)
        is_percent = values.str.ends_with("%")
        divisors = pl.select(pl.when(is_percent).then(100.0).otherwise(1.0)).to_series()
        return numbers / divisors

    def _formatted_numbers(self, digits: pl.Series, whole: bool, problem: str) -> pl.Series:
        """Parses numbers such as 1,234.5 or 1.234,5, under the decimal mark that fits the whole column."""
        parsed = {mark: _parse_with_mark(mark, digits) for mark in ".,"}
        failed = {mark: digits.is_not_null() & numbers.is_null() for mark, numbers in parsed.items()}
        best_mark = min(".,", key=lambda mark: failed[mark].sum())
        self.refuse(failed[best_mark], problem, "Correct it, and use one decimal mark in the column.")
        differs = parsed["."] != parsed[","]
        if failed[","].any() or failed["."].any() or not differs.any():
            return parsed[best_mark]
        # Both marks fit, because every mark is followed by three digits, as in 1,234.
        if whole:
            groups_with_commas = digits.filter(differs).str.contains(",").any()
            return parsed["." if groups_with_commas else ","]
        file_mark = _decimal_mark_of(self.table)
        if file_mark is None:
            self.refuse(
                differs, "could have a decimal mark or a thousands mark", "Write it as 1234 or as 1.2340."
            )
        return parsed[file_mark or best_mark]


def _all_end_in_point_zero(text: pl.Series) -> bool:
    # The first value settles most columns without a pass over the rest.
    first = text.drop_nulls().head(1)
    return first.str.ends_with(".0").any() and text.str.contains(r"^-?\d+\.0$").all()


def _kind_of_text(values: pl.Series) -> ColumnKind:
    if values.str.contains(r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?$").all():
        return "time"
    # A spreadsheet's error cells say nothing of the column's kind.
    is_error = values.str.contains(r"^#[A-Z/0]+[!?]$")
    digits = _digits(values.filter(~is_error)).drop_nulls()
    fits_pattern = digits.str.contains(f"{_NUMBER_PATTERNS['.']}|{_NUMBER_PATTERNS[',']}|^[+-]?inf")
    is_number = fits_pattern & digits.str.contains(r"\d|inf")
    # A stray word among numbers is an error to report, not a reason to make them all categories.
    mostly_numbers = is_number.sum() > 0.9 * len(digits)
    if mostly_numbers and not digits.str.contains(r"^0\d+$").any():
        return "number"
    return "list" if values.str.contains(rf"\||{_QUOTED_LIST}").any() else "category"


def _digits(values: pl.Series) -> pl.Series:
    """Removes currency and percent signs, and turns words such as n/a into null."""
    bare = (
        values.str.normalize("NFKC")
        .str.replace_all(f"{_CURRENCY}|%$", "")
        .str.strip_chars()
        .str.to_lowercase()
    )
    return bare.str.replace("−", "-", literal=True).replace(dict.fromkeys(_NO_NUMBER))


def _parse_with_mark(mark: str, digits: pl.Series) -> pl.Series:
    """Parses numbers with `mark` as the decimal mark. Those that do not fit it become null."""
    plain = digits.str.replace_all(f"[^{mark}0-9a-z+-]", "").str.replace(",", ".", literal=True)
    valid = digits.str.contains(f"{_NUMBER_PATTERNS[mark]}|^[+-]?inf").fill_null(False)
    return plain.cast(pl.Float64, strict=False).set(~valid, None)


def _decimal_mark_of(table: RawTable) -> str | None:
    """Returns the decimal mark that the file's format implies, or else that its other numbers show."""
    if table.delimiter not in (";", "\t", "|"):
        return "."
    marks = set()
    for column in table.frame.head(10_000).select(pl.col(pl.String)):
        digits = _digits(column).drop_nulls()
        fitting = [mark for mark in ".," if digits.str.contains(_NUMBER_PATTERNS[mark]).all()]
        if len(fitting) == 1:
            marks.add(fitting[0])
    return marks.pop() if len(marks) == 1 else None


PARSERS: dict[ColumnKind, Callable[[Cells], pl.Series]] = {
    "id": Cells.as_id,
    "text": Cells.as_text,
    "category": Cells.as_text,
    "list": Cells.as_list,
    "number": Cells.as_number,
    "count": Cells.as_count,
    "click": Cells.as_click,
    "money": Cells.as_money,
    "share": Cells.as_share,
}
