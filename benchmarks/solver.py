"""Times PairwiseRanker.fit and liblinear-multicore on explicit pairs, to within 1e-4 of the optimum."""

import argparse
import os
import time
from functools import partial

import numpy as np
from liblinear import liblinearutil
from scipy import sparse

from adrank.learn.ranker import PairwiseRanker

C = 0.003
MAX_GAP = 1e-4
CORES = len(os.sched_getaffinity(0))
ADS = 50_000
SPARSE_COLUMNS = 100_000
# LIBLINEAR's two solvers for the squared hinge, each with its tolerances from loose to tight.
DUAL_SOLVER = 1
PRIMAL_SOLVER = 2
TOLERANCES = {
    DUAL_SOLVER: (3, 2, 1, 0.5, 0.3, 0.1, 0.03),
    PRIMAL_SOLVER: (0.01, 0.003, 0.001, 0.0003, 0.0001),
}


def zipf(rng, values, size, exponent):
    weights = 1 / np.arange(1, values + 1) ** exponent
    return rng.choice(values, size, p=weights / weights.sum())


def zipf_rows(rng, lengths, draw_values):
    """Returns sparse rows of about these lengths, whose columns follow Zipf's law."""
    columns = zipf(rng, SPARSE_COLUMNS, lengths.sum(), 1.0)
    offsets = np.append(0, lengths.cumsum())
    matrix = sparse.csr_array((draw_values(len(columns)), columns, offsets), (len(lengths), SPARSE_COLUMNS))
    matrix.sum_duplicates()
    return matrix


def make_problem(requests, exponent, seed):
    """Returns the arguments of `PairwiseRanker.fit` for requests that have one click each.

    An ad has about 28 sparse values, and a row has 10 dense and 4 sparse values besides.
    """
    rng = np.random.default_rng(seed)
    lengths = rng.integers(5, 15, requests)
    groups = np.repeat(np.arange(requests), lengths)
    rows = len(groups)
    item_features = zipf_rows(rng, rng.poisson(33, ADS) + 1, lambda count: rng.uniform(0.05, 0.35, count))
    crosses = zipf_rows(rng, np.full(rows, 4), np.ones)
    X = sparse.hstack([sparse.csr_array(rng.normal(size=(rows, 10))), crosses], format="csr")
    items = zipf(rng, ADS, rows, exponent)
    utility = X @ rng.normal(0, 0.25, X.shape[1])
    utility += (item_features @ rng.normal(0, 0.6, SPARSE_COLUMNS))[items]
    utility += rng.gumbel(size=rows)
    best_utility = np.maximum.reduceat(utility, np.append(0, lengths.cumsum()[:-1]))
    y = (utility == best_utility[groups]).astype(int)
    return X, y, groups, items, item_features


def build_pairs(features, y, groups):
    """Returns clicked minus skipped rows, and their signs. Every other pair is negated, for two classes."""
    skipped = np.flatnonzero(y == 0)
    clicked = np.flatnonzero(y)[groups[skipped]]
    signs = np.resize([1.0, -1.0], len(skipped))
    values = np.column_stack([signs, -signs]).ravel()
    columns = np.column_stack([clicked, skipped]).ravel().astype(np.int32)
    offsets = np.arange(0, 2 * len(signs) + 1, 2, np.int32)
    subtraction = sparse.csr_array((values, columns, offsets), (len(signs), len(y)))
    return sparse.csr_matrix(subtraction @ features), signs


def timed(function, repeats=1):
    """Returns the seconds of the fastest call, and the result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def fastest_liblinear(problem, width, gap_of):
    """Returns the seconds of LIBLINEAR's fastest setting that comes within MAX_GAP of the optimum."""
    fastest = np.inf
    for solver, tolerances in TOLERANCES.items():
        thread_counts = sorted({1, CORES}) if solver == DUAL_SOLVER else [CORES]
        for threads in thread_counts:
            for tolerance in tolerances:
                setting = f"-s {solver} -c {C} -e {tolerance} -m {threads} -q"
                seconds, model = timed(partial(liblinearutil.train, problem, setting))
                weights = np.ctypeslib.as_array(model.w, (model.nr_feature,)) * model.get_labels()[0]
                gap = gap_of(np.pad(weights, (0, width - len(weights))))
                if gap <= MAX_GAP:
                    print(f"liblinear {setting}: {seconds:.2f} s, gap {gap:.1e}")
                    fastest = min(fastest, seconds)
                    break
    return fastest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=110_000)
    parser.add_argument("--zipf", type=float, default=1.0, help="exponent of the ads' popularity")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    X, y, groups, items, item_features = make_problem(args.requests, args.zipf, args.seed)
    joining, joined = timed(lambda: sparse.hstack([X, item_features[items]], format="csr"), repeats=2)
    joined.indices = joined.indices.astype(np.int32)
    joined.indptr = joined.indptr.astype(np.int32)
    pairing, (pairs, signs) = timed(lambda: build_pairs(joined, y, groups), repeats=2)
    converting, problem = timed(lambda: liblinearutil.problem(signs, pairs))

    def objective(weights):
        margins = signs * (pairs @ weights)
        return 0.5 * weights @ weights + C * np.square(np.maximum(0, 1 - margins)).sum()

    optimum = objective(PairwiseRanker(C, tol=1e-10).fit(X, y, groups, items, item_features).coef_)

    def gap_of(weights):
        return objective(weights) / optimum - 1

    def report(name, arguments, peer_seconds):
        seconds, ranker = timed(lambda: PairwiseRanker(C).fit(*arguments), repeats=3)
        print(
            f"{name}: {seconds:.2f} s, gap {gap_of(ranker.coef_):.1e}; "
            f"liblinear {peer_seconds:.2f} s; {peer_seconds / seconds:.1f}x"
        )

    peer_seconds = pairing + converting + fastest_liblinear(problem, pairs.shape[1], gap_of)
    print(f"joining {joining:.2f} s, pairs {pairing:.2f} s, conversion {converting:.2f} s")
    report("with item_features", (X, y, groups, items, item_features), joining + peer_seconds)
    report("one matrix", (joined, y, groups), peer_seconds)


if __name__ == "__main__":
    main()
