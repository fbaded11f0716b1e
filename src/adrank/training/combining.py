"""Chooses the combinations of a log's columns that get click statistics."""

import numpy as np

from adrank.core.batch import Batch
from adrank.core.keys import KEY, KeyIndex
from adrank.core.ragged import lengths_of
from adrank.features.combinations import SIDE_ID, Combinations, Ingredient, ingredient_keys
from adrank.features.encoded import EncodedTables
from adrank.features.encoding import Vocabulary
from adrank.features.exposure import Exposure
from adrank.features.fields import ID
from adrank.io.clicklog.stream import sampling_rates
from adrank.training.interactions import CodedRows, TableBooster

MAX_COMBINATIONS = 32
MIN_CLICKED_ROWS = 30
# The search sees this many rows at most, and fewer where there are many columns.
MAX_ROWS = 300_000
MAX_VALUES = 4_000_000
CLICKED_SHARE = 0.5
# A combination must gain this much log likelihood, and more in a long log, where each one costs more.
MIN_GAIN = 2.0
MIN_GAIN_A_ROW = 2.5e-5
# A log with few clicks has noisy statistics, so it also gets overlapping ones, which average the noise out.
FEW_CLICKS = 10_000
MIN_GAIN_ALONE = 10.0
# A cell takes about 30 bytes of the model.
MAX_CELLS = 12_000_000
BLOCKS = 8
BLOCKS_IN_TIME = 16


def choose_combinations(
    vocabulary: Vocabulary, training: Batch, tables: EncodedTables, in_time: bool
) -> Combinations | None:
    """Returns a group that has counted nothing yet, or None if no column predicts clicks in `training`."""
    ingredients = _ingredients(vocabulary, tables)
    if not ingredients or np.count_nonzero(training.label) < MIN_CLICKED_ROWS:
        return None
    batch = _rich_in_clicks(training, min(MAX_ROWS, MAX_VALUES // len(ingredients)))
    booster = TableBooster(_coded(batch, ingredient_keys(ingredients, batch, tables), tables, in_time))
    found = booster.find_combinations(MAX_COMBINATIONS, max(MIN_GAIN, MIN_GAIN_A_ROW * batch.rows))
    if found and training.rarer_outcomes < FEW_CLICKS:
        found = found + booster.strongest_others(MAX_COMBINATIONS - len(found), MIN_GAIN_ALONE)

    chosen = []
    room = float(MAX_CELLS)
    for combination in found:
        # The nearer that a combination is to a cell for each row, the more its cells grow with the log.
        cells = booster.cell_count(combination)
        expected_cells = cells * (training.rows / batch.rows) ** ((cells / batch.rows) ** 0.25)
        if expected_cells <= room:
            room -= expected_cells
            chosen.append([ingredients[column] for column in sorted(combination)])
    return Combinations.empty(chosen) if chosen else None


def _ingredients(vocabulary: Vocabulary, tables: EncodedTables) -> list[Ingredient]:
    """Returns the fields, and the ids of the sides that have several."""
    ingredients = []
    for side, table in tables._asdict().items():
        if np.count_nonzero(table.keys) > 2:  # One key stands for any unknown id.
            ingredients.append(Ingredient(side, SIDE_ID, side))
        for number, field in enumerate(vocabulary.encoders[side].fields):
            if field.name != ID:
                ingredients.append(Ingredient(side, number, f"{side} {field.name}"))
    return ingredients


def _rich_in_clicks(batch: Batch, rows: int) -> Batch:
    """Returns about `rows` rows at most. Clicked requests are kept first, as they hold most of the signal.

    That raises every cell's odds by one factor, which the search does not mind.
    """
    if batch.rows <= rows:
        return batch
    clicked = batch.clicked()
    sizes = np.bincount(clicked, weights=lengths_of(batch.offsets), minlength=2)
    rates = sampling_rates(sizes, rows, CLICKED_SHARE)[clicked.astype(int)]
    kept = np.flatnonzero(np.random.default_rng(0).random(batch.requests) < rates)
    return batch.take(kept)


def _coded(batch: Batch, keys: np.ndarray, tables: EncodedTables, in_time: bool) -> CodedRows:
    codes = np.array([KeyIndex.empty().extended(column | KEY(1))[1] for column in keys], np.int32)
    exposure, _ = Exposure.empty(len(tables.site.keys)).counted(batch, tables.ad.keys)
    expected = exposure.expected_anywhere(batch)
    rate = np.clip(expected / np.maximum(batch.weight, 1e-9), 1e-6, 0.99)
    blocks = BLOCKS_IN_TIME if in_time else BLOCKS
    return CodedRows(
        codes=codes,
        label=batch.label,
        weight=batch.weight,
        start=np.log(rate / (1 - rate)),
        block_offsets=batch.offsets[np.arange(blocks + 1) * batch.requests // blocks].astype(np.int64),
        in_time=in_time,
    )
