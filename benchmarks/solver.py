"""PairwiseRanker.fit against liblinear-multicore on explicit pairs, to within 1e-4 of the best objective."""

import argparse
import os
import time

import numpy as np
from liblinear import liblinearutil
from scipy import sparse

from adrank.learn.ranker import PairwiseRanker

C = 0.003
GAP = 1e-4
CORES = len(os.sched_getaffinity(0))


def zipf(rng, values, size, exponent):
    weights = 1 / np.arange(1, values + 1) ** exponent
    return rng.choice(values, size, p=weights / weights.sum())


def zipf_rows(rng, lengths, width, values):
    columns = zipf(rng, width, lengths.sum(), 1.0)
    matrix = sparse.csr_array(
        (values(len(columns)), columns, np.append(0, lengths.cumsum())), (len(lengths), width)
    )
    matrix.sum_duplicates()
    return matrix


def make_problem(requests, exponent, seed):
    """50,000 ads with about 28 sparse values; 10 dense and 4 sparse values a row; one click a request."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(5, 15, requests)
    groups = np.repeat(np.arange(requests), lengths)
    rows = len(groups)
    A = zipf_rows(rng, rng.poisson(33, 50_000) + 1, 100_000, lambda n: rng.uniform(0.05, 0.35, n))
    crosses = zipf_rows(rng, np.full(rows, 4), 100_000, np.ones)
    X = sparse.hstack([sparse.csr_array(rng.normal(size=(rows, 10))), crosses], format="csr")
    items = zipf(rng, 50_000, rows, exponent)
    utility = X @ rng.normal(0, 0.25, X.shape[1]) + (A @ rng.normal(0, 0.6, A.shape[1]))[items]
    utility += rng.gumbel(size=rows)
    y = utility == np.maximum.reduceat(utility, np.append(0, lengths.cumsum()[:-1]))[groups]
    return X, y.astype(int), groups, items, A


def build_pairs(whole, y, groups):
    """Clicked minus skipped, as one sparse product. Every other pair is negated to make two classes."""
    skipped = np.flatnonzero(y == 0)
    clicked = np.flatnonzero(y)[groups[skipped]]
    signs = np.resize([1.0, -1.0], len(skipped))
    entries = (
        np.column_stack([signs, -signs]).ravel(),
        np.column_stack([clicked, skipped]).ravel().astype(np.int32),
    )
    difference = sparse.csr_array(
        (*entries, np.arange(0, 2 * len(signs) + 1, 2, np.int32)), (len(signs), len(y))
    )
    return sparse.csr_matrix(difference @ whole), signs


def timed(function, repeats=1):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=110_000)
    parser.add_argument("--zipf", type=float, default=1.0, help="exponent of the ads' popularity")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    X, y, groups, items, A = make_problem(args.requests, args.zipf, args.seed)
    joining, whole = timed(lambda: sparse.hstack([X, A[items]], format="csr"), 2)
    whole.indices, whole.indptr = whole.indices.astype(np.int32), whole.indptr.astype(np.int32)
    pairing, (pairs, signs) = timed(lambda: build_pairs(whole, y, groups), 2)
    converting, problem = timed(lambda: liblinearutil.problem(signs, pairs))

    def objective(w):
        return 0.5 * w @ w + C * np.square(np.maximum(0, 1 - signs * (pairs @ w))).sum()

    best = objective(PairwiseRanker(C, tol=1e-10).fit(X, y, groups, items, A).coef_)
    fastest = np.inf
    for solver, tolerances in (
        (1, (3, 2, 1, 0.5, 0.3, 0.1, 0.03)),
        (2, (0.01, 0.003, 0.001, 0.0003, 0.0001)),
    ):
        for threads in sorted({1, CORES}) if solver == 1 else [CORES]:
            for tolerance in tolerances:
                setting = f"-s {solver} -c {C} -e {tolerance} -m {threads} -q"
                seconds, model = timed(lambda setting=setting: liblinearutil.train(problem, setting))
                w = np.ctypeslib.as_array(model.w, (model.nr_feature,)) * model.get_labels()[0]
                gap = objective(np.pad(w, (0, pairs.shape[1] - len(w)))) / best - 1
                if gap <= GAP:
                    print(f"liblinear {setting}: {seconds:.2f} s, gap {gap:.1e}")
                    fastest = min(fastest, seconds)
                    break
    print(f"joining {joining:.2f} s, pairs {pairing:.2f} s, conversion {converting:.2f} s")
    peer = pairing + converting + fastest
    for name, theirs, fit in (
        ("with item_features", joining + peer, lambda: PairwiseRanker(C).fit(X, y, groups, items, A)),
        ("one matrix", peer, lambda: PairwiseRanker(C).fit(whole, y, groups)),
    ):
        seconds, ranker = timed(fit, 3)
        gap = objective(ranker.coef_) / best - 1
        print(f"{name}: {seconds:.2f} s, gap {gap:.1e}; liblinear {theirs:.2f} s; {theirs / seconds:.1f}x")


if __name__ == "__main__":
    main()
