"""The service that serving.py compares adrank with: FastAPI, bm25s and LightGBM, and a commit a click."""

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

FOLDER = Path(os.environ["GLUE_FOLDER"])
SECRET = b"secret"
FLOOR = 0.01
MAX_LOGGED_ADS = 13

ads = pl.read_parquet(FOLDER / "ads.parquet")
ids = ads["ad_id"].to_list()
titles = ads["title"].to_list()
urls = ads["url"].to_list()
bids = ads["bid"].to_numpy()
tokenizer = bm25s.tokenization.Tokenizer(stemmer=Stemmer.Stemmer("english"))
index = bm25s.BM25(backend="numba")
index.index(tokenizer.tokenize(titles, return_as="tuple", show_progress=False), show_progress=False)
# Stored features by ad and by user, as a feature store would give them.
rng = np.random.default_rng(0)
ad_features = rng.normal(size=(len(ids), 24)).astype(np.float32)
user_features = rng.normal(size=(5_000, 5)).astype(np.float32)
booster = lightgbm.Booster(model_file=FOLDER / "booster.txt")
log = (FOLDER / f"glue-{os.getpid()}.jsonl").open("ab")
ledger = sqlite3.connect(FOLDER / "glue.sqlite", 30, isolation_level=None, check_same_thread=False)
ledger.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
app = FastAPI()


class RankRequest(BaseModel):
    query: str
    user_id: str = "0"
    slots: int = 3


def signed(text):
    return f"{text}.{hmac.digest(SECRET, text.encode(), 'sha256').hex()[:32]}"


@app.post("/v1/rank")
async def rank(request: RankRequest):
    words = tokenizer.tokenize([request.query], update_vocab=False, show_progress=False)
    retrieved = index.retrieve(words, k=100, show_progress=False)
    rows = retrieved.documents[0]
    scores = retrieved.scores[0]
    user = np.broadcast_to(user_features[int(request.user_id)], (len(rows), 5))
    q = booster.predict(np.column_stack([scores, ad_features[rows], user]), num_threads=1)
    order = np.argsort(-q * bids[rows])[:MAX_LOGGED_ADS]
    request_id = uuid.uuid4().hex
    shown = []
    for position, (winner, runner_up) in enumerate(pairwise(order[: request.slots + 1]), 1):
        row = rows[winner]
        price = float(min(bids[row], max(FLOOR, bids[rows[runner_up]] * q[runner_up] / q[winner])))
        token = signed(f"{request_id}-{position}-{row}-{round(price * 1e6)}")
        fields = {
            "ad_id": ids[row],
            "title": titles[row],
            "url": urls[row],
            "ctr": float(q[winner]),
            "price": price,
        }
        shown.append(fields | {"position": position, "token": token, "click_url": f"/v1/click/{token}"})
    rivals = list(zip(rows[order].tolist(), bids[rows[order]].tolist(), q[order].tolist(), strict=True))
    log.write(msgspec.json.encode([request_id, time.time(), request.query, request.user_id, rivals]) + b"\n")
    return Response(
        msgspec.json.encode({"request_id": request_id, "ads": shown}), media_type="application/json"
    )


async def click(request: Request):
    """Charges a click. It commits on the event loop, which is faster here than in a thread."""
    token = request.path_params["token"]
    text = token.partition(".")[0]
    if not hmac.compare_digest(token, signed(text)):
        return Response(status_code=404)
    request_id, position, row, price = text.split("-")
    ledger.execute("BEGIN IMMEDIATE")
    insert = ledger.execute(
        "INSERT OR IGNORE INTO clicks VALUES (?, ?, ?)", (request_id + position, row, price)
    )
    if insert.rowcount:
        ledger.execute(
            "UPDATE budgets SET remaining = remaining - ?1 WHERE ad = ?2 AND remaining >= ?1",
            (int(price), row),
        )
    ledger.execute("COMMIT")
    return RedirectResponse(urls[int(row)], 302)


app.add_route("/v1/click/{token}", click)
app.add_route("/health", lambda _: Response())
