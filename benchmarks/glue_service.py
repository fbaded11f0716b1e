"""The peer of benchmarks/serving.py: FastAPI, bm25s and LightGBM, with a commit for each click."""

import hmac
import os
import sqlite3
import time
import uuid
from itertools import pairwise
from pathlib import Path

import bm25s
import lightgbm
import msgspec
import numpy as np
import polars as pl
import Stemmer
from fastapi import FastAPI, Request
from fastapi.responses import RedirectResponse, Response
from pydantic import BaseModel

FOLDER, SECRET, FLOOR = Path(os.environ["GLUE_FOLDER"]), b"secret", 0.01
ads, stemmer = pl.read_parquet(FOLDER / "ads.parquet"), Stemmer.Stemmer("english")
ids, titles, urls = (ads[name].to_list() for name in ("ad_id", "title", "url"))
bids, tokenizer = ads["bid"].to_numpy(), bm25s.tokenization.Tokenizer(stemmer=stemmer)
index = bm25s.BM25(backend="numba")
index.index(tokenizer.tokenize(titles, return_as="tuple", show_progress=False), show_progress=False)
# Stored features by ad and by user, as a feature store would give them.
rng = np.random.default_rng(0)
of_ads, of_users = (rng.normal(size=shape).astype(np.float32) for shape in ((len(ids), 24), (5_000, 5)))
booster = lightgbm.Booster(model_file=FOLDER / "booster.txt")
log = (FOLDER / f"glue-{os.getpid()}.jsonl").open("ab")
ledger = sqlite3.connect(FOLDER / "glue.sqlite", 30, isolation_level=None, check_same_thread=False)
ledger.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
app = FastAPI()


class Asked(BaseModel):
    query: str
    user_id: str = "0"
    slots: int = 3


def signed(text):
    return f"{text}.{hmac.digest(SECRET, text.encode(), 'sha256').hex()[:32]}"


@app.post("/v1/rank")
async def rank(asked: Asked):
    words = tokenizer.tokenize([asked.query], update_vocab=False, show_progress=False)
    rows, scores = (one[0] for one in index.retrieve(words, k=100, show_progress=False))
    user = np.broadcast_to(of_users[int(asked.user_id)], (len(rows), 5))
    q = booster.predict(np.column_stack([scores, of_ads[rows], user]), num_threads=1)
    order, number, shown = np.argsort(-q * bids[rows])[:13], uuid.uuid4().hex, []
    for position, (at, below) in enumerate(pairwise(order[: asked.slots + 1]), 1):
        row = rows[at]
        price = float(min(bids[row], max(FLOOR, bids[rows[below]] * q[below] / q[at])))
        token = signed(f"{number}-{position}-{row}-{round(price * 1e6)}")
        fields = {
            "ad_id": ids[row],
            "title": titles[row],
            "url": urls[row],
            "ctr": float(q[at]),
            "price": price,
        }
        shown.append(fields | {"position": position, "token": token, "click_url": f"/v1/click/{token}"})
    rivals = list(zip(rows[order].tolist(), bids[rows[order]].tolist(), q[order].tolist(), strict=True))
    log.write(msgspec.json.encode([number, time.time(), asked.query, asked.user_id, rivals]) + b"\n")
    return Response(msgspec.json.encode({"request_id": number, "ads": shown}), media_type="application/json")


async def click(request: Request):
    """A plain route that commits on the event loop, which is faster here than a thread."""
    token = request.path_params["token"]
    text = token.partition(".")[0]
    if not hmac.compare_digest(token, signed(text)):
        return Response(status_code=404)
    number, position, row, price = text.split("-")
    ledger.execute("BEGIN IMMEDIATE")
    if ledger.execute(
        "INSERT OR IGNORE INTO clicks VALUES (?, ?, ?)", (number + position, row, price)
    ).rowcount:
        ledger.execute(
            "UPDATE budgets SET remaining = remaining - ?1 WHERE ad = ?2 AND remaining >= ?1",
            (int(price), row),
        )
    ledger.execute("COMMIT")
    return RedirectResponse(urls[int(row)], 302)


app.add_route("/v1/click/{token}", click)
app.add_route("/health", lambda _: Response())
