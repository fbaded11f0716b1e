"""What the layouts of feeds share. Each turns its rows into variants, which are then merged into products.

A frame of variants has `product_id`, `variants` (a list of the row's other ids), `in_stock`, ROW, and any of
FIELDS. `in_stock` is null in a row that is not itself for sale, such as one that only adds an image.
"""

from collections.abc import Callable
from datetime import date

import polars as pl

from adrank.io.cells import Cells
from adrank.io.frames import Frame
from adrank.io.raw import ROW, RawTable
from adrank.io.statuses import is_active
from adrank.io.stock import can_be_sold

FIELDS = ("advertiser_id", "title", "description", "url", "image_url", "brand", "categories", "currency")
IS_DRAFT = "is_draft"
_CURRENCY_CODE = r"^[A-Z]{3}|(?i:[a-z]{3})$"
_DAY = r"\d{4}-\d\d-\d\d"


class Rows:
    """The rows of a feed, by our names for its columns. A column that it lacks is blank."""

    def __init__(self, frame: Frame, table: RawTable) -> None:
        self.values = frame.values
        self._table = table
        self._headers = frame.files[0]["columns"]

    def __getitem__(self, name: str) -> pl.Series:
        if name in self.values:
            return self.values[name]
        return pl.repeat(None, self.values.height, dtype=pl.String, eager=True).alias(name)

    def cells(self, name: str) -> Cells:
        """Returns a column in the form that names a row in an error."""
        return self._cells(self.values, name, self[name])

    def _cells(self, rows: pl.DataFrame, name: str, values: pl.Series) -> Cells:
        header = self._headers.get(name, name)
        # The other columns show which decimal mark the file has.
        frame = rows.with_columns(values.alias(header))
        table = self._table
        return Cells(RawTable(table.place, frame, table.format, delimiter=table.delimiter), header)

    def price(self, name: str) -> pl.Series:
        """Returns amounts in micros. They may have a currency's code, as in `15.00 USD`."""
        # Prices repeat, so each is parsed once.
        is_first = self[name].is_first_distinct()
        written = self[name].filter(is_first)
        bare = written.str.replace(_CURRENCY_CODE, "").str.strip_chars()
        bare = bare.zip_with(bare.str.contains(r"\d").fill_null(False), written)
        amounts = self._cells(self.values.filter(is_first), name, bare).as_money()
        return self[name].replace_strict(written, amounts, return_dtype=pl.Int64)

    def currency(self, name: str) -> pl.Series:
        written = self[name].unique()
        codes = written.str.extract(_CURRENCY_CODE, 0).str.to_uppercase()
        return self[name].replace_strict(written, codes, return_dtype=pl.String)

    def price_today(self, first_day: pl.Series, last_day: pl.Series) -> pl.Series:
        """Returns the sale price between two days, either of which may be blank, and otherwise the price."""
        today = date.today().isoformat()
        has_started = (first_day.str.extract(_DAY, 0) <= today).fill_null(True)
        has_ended = has_passed(last_day)
        sale_price = self.price("sale_price")
        # Some feeds write 0 where there is no sale.
        is_on_sale = has_started & ~has_ended & (sale_price > 0).fill_null(False)
        return sale_price.zip_with(is_on_sale, self.price("price"))

    def answers(self, name: str, understand: Callable[[str], bool | None], remedy: str) -> pl.Series:
        """Returns what each cell of a column says, where a blank says yes."""
        words = self[name]
        meanings = {word: understand(word) for word in words.drop_nulls().unique()}
        unknown = [word for word, meaning in meanings.items() if meaning is None]
        self.cells(name).refuse(words.is_in(unknown), "is not understood", remedy)
        return ~words.is_in([word for word, meaning in meanings.items() if not meaning]).fill_null(False)

    def in_stock(self, name: str) -> pl.Series:
        remedy = "Write in_stock or out_of_stock."
        return self.answers(name, lambda word: can_be_sold(word, name), remedy)

    def is_draft(self) -> pl.Series:
        remedy = "Write active or draft."
        return ~(self.answers("status", is_active, remedy) & self.answers("published", is_active, remedy))

    def variants(self, **columns: pl.Series | pl.Expr) -> pl.DataFrame:
        """Returns these columns, with ROW and those of FIELDS that need no change."""
        changed = self.values.with_columns(**columns)
        return changed.select(pl.selectors.by_name(ROW, *{*FIELDS, *columns}, require_all=False))


def has_passed(last_day: pl.Series) -> pl.Series:
    return (last_day.str.extract(_DAY, 0) < date.today().isoformat()).fill_null(False)


def ids_in(*columns: pl.Series) -> pl.Expr:
    """Returns a list for each row, of the values that it has in these columns."""
    filled = [column for column in columns if column.count()]
    return pl.concat_list(filled).list.drop_nulls() if filled else pl.lit([], pl.List(pl.String))


def merged(variants: pl.DataFrame) -> pl.DataFrame:
    """Returns a row for each product. It is in stock if any variant is, at the lowest price of those."""
    if variants["product_id"].n_unique() < variants.height:
        variants = variants.group_by("product_id", maintain_order=True).agg(
            pl.selectors.by_name(*FIELDS, require_all=False).first(ignore_nulls=True),
            pl.col(ROW).first(),
            pl.col("variants").list.explode(empty_as_null=False).unique(maintain_order=True),
            pl.col("in_stock").any(),
            pl.col(IS_DRAFT).any(),
            price=pl.coalesce(pl.col("price").filter("in_stock").min(), pl.col("price").min()),
        )
    return variants.with_columns(in_stock=pl.col("in_stock").fill_null(False) & ~pl.col(IS_DRAFT)).drop(
        IS_DRAFT
    )
