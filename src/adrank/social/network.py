"""The public `Network` class, which reads a graph and its users' actions and answers questions about them."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from adrank.core.calendar import DAY
from adrank.core.errors import InputError
from adrank.core.money import MAX_MONEY, MICROS
from adrank.core.progress import say, warn
from adrank.events.history import with_served
from adrank.io import checks
from adrank.io.durations import seconds_of
from adrank.io.files import Source
from adrank.io.frames import read_frame
from adrank.io.network import Edges, Numbering, read_acts, read_edges
from adrank.io.schema import COSTS, ReadOptions, check_names_used, read_options_from
from adrank.social.cascades import Adoptions, Cascades
from adrank.social.comparison import SPLITS, compare_split, reach_factors
from adrank.social.contagion import compare_next_adopters, learn_contagion
from adrank.social.graph import Graph
from adrank.social.prediction import expected_log_reach
from adrank.social.sampling import SamplingGraph, simulate_spread
from adrank.social.seeds import EXCLUDED, GREEDY_RATIO, SeedLimits, choose_seeds, top_affordable

MAX_SEEDS = 10_000
REPORTED_CASCADES = 10
GROWTH_CURVE_POINTS = 40


def graph_of(edges: list[Edges], users: Numbering, undirected: bool) -> tuple[pl.Series, Graph]:
    """Returns the users' ids in order, and their graph. The edges are renumbered in place to that order."""
    ids, new_index = users.in_order()
    for part in edges:
        part.source[:] = new_index[part.source]
        part.target[:] = new_index[part.target]
    parts = list(edges)
    if undirected:
        parts += [part._replace(source=part.target, target=part.source) for part in edges]
    return ids, Graph.from_edges(parts, len(ids))


class Network:
    """A network measures and predicts how actions spread among its users, and chooses whom to target."""

    def __init__(
        self,
        graph: Source,
        actions: Source | None = None,
        *,
        window: str | float | timedelta | None = None,
        undirected: bool = False,
        columns: Mapping[str, str] | None = None,
        ignore: Sequence[str] = (),
        encoding: str | None = None,
    ) -> None:
        """Reads the tables, which are paths or data frames.

        `actions` may be a click log. `window` is how soon an action must follow a friend's, such as "30d".
        """
        self.window = seconds_of(window)
        options = read_options_from(columns, ignore, encoding)
        user_numbering = Numbering()
        action_numbering = Numbering()
        headers: list[str] = []
        edges = read_edges(graph, options, user_numbering, headers)
        users_in_graph = len(user_numbering.index)
        acts = None
        if actions is not None:
            acts = read_acts(with_served(actions).log, options, user_numbering, action_numbering, headers)
            if acts.user.min() >= users_in_graph:
                warn("No user of the actions is in the graph. Check that both write ids alike.")
        check_names_used(options, headers)

        self.user_ids, self.graph = graph_of(edges, user_numbering, undirected)
        self.action_ids, action_index = action_numbering.in_order()
        self._adoptions: Adoptions | None = None
        if acts is not None:
            _, user_index = user_numbering.in_order()
            self._adoptions = Adoptions.from_actions(
                user=user_index[acts.user],
                action=action_index[acts.action],
                time=acts.time,
                actions=len(action_index),
            )

    def __repr__(self) -> str:
        return f"<adrank.Network of {self.graph.users:,} users, {len(self.graph.targets):,} edges>"

    @cached_property
    def cascades(self) -> Cascades:
        return Cascades.from_events(self.graph, self._require_adoptions(), self.window)

    def reach(self) -> pl.DataFrame:
        """Returns `user_id`, `action_id`, `reach` and `credited_reach`, for everyone who did an action."""
        cascades = self.cascades
        return pl.DataFrame(
            {
                "user_id": self.user_ids[cascades.events.user],
                "action_id": self.action_ids[cascades.events.action],
                "reach": cascades.reach(),
                "credited_reach": cascades.reach(credited=True),
            }
        )

    def compare(self, split: str | None = None) -> dict[str, Any]:
        """Tests the models of reach and of cascades against baselines, under one split or all three.

        The results of the first split, which by default is held-out actions, also stand at the top level.
        """
        if split not in (*SPLITS, None):
            raise InputError(f"The split is {split!r}. Choose one of {', '.join(SPLITS)}.")
        cascades = self.cascades
        log_reach = np.log1p(cascades.reach())
        splits = (split,) if split else SPLITS
        results = {}
        for name in splits:
            say("Fitting, split by %s", name)
            results[name] = compare_split(cascades, log_reach, name)
        return {
            **results[splits[0]],
            "splits": results,
            **reach_factors(cascades, log_reach),
            "next_adopter": compare_next_adopters(cascades),
        }

    def predict(self, action: object = None) -> pl.DataFrame:
        """Returns each user's expected `log_reach` for an action, and that as a `reach`, the best first."""
        log_reach = expected_log_reach(self.cascades, self._action_index(action))
        rows = pl.DataFrame({"user_id": self.user_ids, "reach": np.expm1(log_reach), "log_reach": log_reach})
        return rows.sort("log_reach", descending=True, maintain_order=True)

    def seeds(
        self,
        k: int,
        *,
        action: object = None,
        costs: Source | None = None,
        budget: float | None = None,
        exclude: Sequence[object] = (),
        epsilon: float = 0.1,
        seed: int = 0,
    ) -> dict[str, Any]:
        """Chooses up to `k` users to target, and compares their spread with that of simpler choices.

        `costs` is a table of `user_id` and `cost`. Users whom it does not list are not chosen.
        """
        if not (1 <= k <= MAX_SEEDS and 0.005 <= epsilon < GREEDY_RATIO and seed >= 0):
            raise InputError(
                f"Give -k from 1 to {MAX_SEEDS:,}, --epsilon from 0.005 to 0.6, and --seed from 0."
            )
        if budget is not None and (costs is None or not 0 <= budget <= MAX_MONEY):
            raise InputError(f"A budget needs --costs, and is an amount from 0 to {MAX_MONEY:,}.")
        action_index = self._action_index(action)
        limits = SeedLimits(
            k=min(k, self.graph.users),
            costs=self._user_costs(costs, exclude),
            budget=None if budget is None else round(budget * MICROS),
        )
        rng = np.random.default_rng(seed)
        graph, probability_source = self._graph_with_probabilities(action_index)
        selection = choose_seeds(graph, limits, epsilon, rng)
        sampling_graph = SamplingGraph.from_graph(graph)

        def evaluate(seeds: np.ndarray) -> dict[str, Any]:
            summary = self._spread_summary(sampling_graph, seeds, rng)
            if costs is not None:
                summary["cost"] = int(limits.costs[seeds].sum()) / MICROS
            return summary

        baselines = {"top_degree": top_affordable(graph.degrees, limits)}
        if self._adoptions:
            predicted = expected_log_reach(self.cascades, action_index)
            baselines["top_predicted_reach"] = top_affordable(predicted, limits)
        return {
            **evaluate(selection.seeds),
            "probabilities": probability_source,
            "guarantee": selection.guarantee,
            "baselines": {name: evaluate(users) for name, users in baselines.items()},
            "largest_cascades": self._largest_cascades() if self._adoptions else [],
        }

    def _require_adoptions(self) -> Adoptions:
        if self._adoptions is None:
            raise InputError("This needs the users' actions. Give --actions.")
        return self._adoptions

    def _action_index(self, action_id: object) -> int | None:
        if action_id is None:
            return None
        self._require_adoptions()
        index = self.action_ids.index_of(str(action_id).strip())
        if index is None:
            raise InputError(
                f"The action {action_id!r} is not among the actions. Leave it out for a new one."
            )
        return index

    def _graph_with_probabilities(self, action: int | None) -> tuple[Graph, str]:
        """Returns the graph with the best edge probabilities to be had, and where they came from."""
        if len(self.graph.weights):
            return self.graph, "given"
        if self._adoptions and len(self.cascades.passed.edge):
            probabilities = learn_contagion(self.cascades).probabilities(action)
            return self.graph._replace(weights=probabilities), "learned"
        return self.graph.weighted_cascade(), "weighted_cascade"

    def _user_costs(self, table: Source | None, exclude: Sequence[object]) -> np.ndarray:
        """Returns each user's cost in micros, or EXCLUDED. Without a table, users cost nothing."""
        users = self.user_ids.to_frame("user_id")
        if table is None:
            users = users.with_columns(cost=0)
        else:
            frame = read_frame(table, COSTS, ReadOptions())
            checks.id_is_unique(frame)
            listed_costs = frame.values.select("user_id", "cost").unique()
            users = users.join(listed_costs, on="user_id", how="left", maintain_order="left")
        costs = users["cost"].fill_null(EXCLUDED).cast(pl.Int64)

        if isinstance(exclude, str):
            exclude = [exclude]
        excluded_ids = pl.Series([str(user).strip() for user in exclude], dtype=pl.String)
        unknown = excluded_ids.filter(~excluded_ids.is_in(self.user_ids.implode()))
        if len(unknown):
            warn("%s of the users to exclude are not in the graph, such as %r.", len(unknown), unknown[0])
        return np.where(self.user_ids.is_in(excluded_ids.implode()), EXCLUDED, costs)

    def _spread_summary(
        self, graph: SamplingGraph, seeds: np.ndarray, rng: np.random.Generator
    ) -> dict[str, Any]:
        curve, margin = simulate_spread(graph, seeds, rng)
        spread = float(curve[-1]) if len(curve) else 0.0
        return {
            "seeds": self.user_ids[seeds].to_list(),
            "spread": spread,
            "spread_interval": [spread - margin, spread + margin],
            "marginal_gains": np.diff(curve, prepend=0).tolist(),
        }

    def _largest_cascades(self) -> list[dict[str, Any]]:
        """Describes the actions with the most adoptions that followed a friend's, and their growth."""
        adoptions = self.cascades.events
        children = np.unique(self.cascades.passed.target)
        followed = np.bincount(adoptions.action[children], minlength=len(self.action_ids))
        largest = []
        for action in np.argsort(-followed, kind="stable")[:REPORTED_CASCADES].tolist():
            times = adoptions.time[adoptions.offsets[action] : adoptions.offsets[action + 1]]
            points = np.unique(np.linspace(0, len(times) - 1, GROWTH_CURVE_POINTS).astype(int))
            days = (times[points] - times[0]) / DAY
            largest.append(
                {
                    "action_id": self.action_ids[action],
                    "adopters": len(times),
                    "followed": int(followed[action]),
                    "growth": {"days": days.tolist(), "adopters": (points + 1).tolist()},
                }
            )
        return largest
