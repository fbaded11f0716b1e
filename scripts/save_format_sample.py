"""Saves a small simulated model in the current format, with its answers, for tests/models.

Run it once for each new format version. Earlier samples are never replaced.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models

import adrank
from adrank.io.container import MODEL
from adrank.simulate.traffic import simulate

STEM = Path(__file__).parents[1] / "tests" / "samples" / f"format-{MODEL.version}"


def main():
    market = simulate(8_000, 40, seed=1)
    rng = np.random.default_rng(0)
    ads = market.ads.with_columns(negative_keywords=pl.lit("free"), status=pl.lit("active"), total_budget=1.0)
    log = market.log.join(ads.select("ad_id", "price"), on="ad_id", maintain_order="left").with_columns(
        user_id=pl.col("user_id").str.head(2),
        query=pl.col("query").str.split(" ").list.last(),
        page_id=pl.col("page_id").str.head(2),
    )
    # Effects that only trees and list terms can express, so that the sample has both.
    x, y = rng.normal(size=(2, log.height))
    cheapest = log.select(pl.col("price") == pl.col("price").min().over("request_id")).to_series().to_numpy()
    log = log.with_columns(x=x, y=y, click=rng.random(log.height) < 0.05 + 0.3 * (x * y > 0) + 0.3 * cheapest)
    words = sorted({"?", *" ".join(ads["keywords"]).split()})
    with tempfile.TemporaryDirectory() as folder:
        Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "?")).save(
            f"{folder}/tokenizer.json"
        )
        save_file(
            {"embeddings": rng.normal(size=(len(words), 16)).astype(np.float32)},
            f"{folder}/model.safetensors",
        )
        tables = {"ads": ads, "users": market.users.head(9), "pages": market.pages.head(9)}
        model = adrank.train(log, **tables, features=["x", "y"], embeddings=folder)
    common = {"request_id": "r", "user_id": "u1", "site": "news", "context": {"x": 1, "y": 1}, "slots": 4}
    requests = [
        {},
        {"query": ads["keywords"][0]},
        {"page": {"text": ads["title"][1]}},
        {"candidates": ["a3", "a4"]},
    ]
    requests = [common | request for request in requests]
    answers = [{"request": request, "decision": model.rank(request).to_dict()} for request in requests]
    with STEM.with_suffix(".json").open("x", encoding="utf-8") as file:
        file.write(json.dumps(answers) + "\n")
    model.save(STEM.with_suffix(".adrank"))
    print(model.summary["settings"])


if __name__ == "__main__":
    main()
