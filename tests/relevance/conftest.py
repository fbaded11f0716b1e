import polars as pl
import pytest

import adrank


@pytest.fixture
def shop():
    """Returns a function that makes a model of ads. An ad's id is its title, unless it is given one."""

    def make(titles, *, options=None, **columns):
        return adrank.train(ads=pl.DataFrame({"ad_id": titles, "title": titles} | columns), **(options or {}))

    return make


@pytest.fixture
def shown():
    """Returns a function that gives the ids of a request's ads, in order."""
    return lambda model, query=None, **request: [ad.ad_id for ad in model.rank(query=query, **request).ads]
