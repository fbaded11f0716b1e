"""A social network as users hold it."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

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
from adrank.social.cascades import Cascades, Events
from adrank.social.comparison import SPLITS, compare_split, factors
from adrank.social.contagion import compare_next_adopters, learn_contagion
from adrank.social.graph import Graph
from adrank.social.prediction import expected_log_reach
from adrank.social.sampling import Dice, simulate_spread
from adrank.social.seeds import BARRED, GREEDY, choose_seeds, first_affordable

MAX_SEEDS, LARGEST_CASCADES = 10_000, 10


def graph_of(edges: list[Edges], users: Numbering, undirected: bool) -> tuple[pl.Series, Graph]:
    """With its users' ids, in order."""
    ids, places = users.in_order()
    for part in edges:
        part.source[:], part.target[:] = places[part.source], places[part.target]
    turned = [(target, source, own) for source, target, own in edges if undirected]
    return ids, Graph.from_edges([*edges, *turned], len(ids))


class Network:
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
        """Tables are paths or data frames. `actions` may be a click log. `window` is such as "30d"."""
        self.window, reading = seconds_of(window), read_options_from(columns, ignore, encoding)
        users, names, headers = Numbering(), Numbering(), list[str]()
        edges, acts = read_edges(graph, reading, users, headers), None
        in_graph = len(users.index)
        if actions is not None:
            acts = read_acts(with_served(actions).log, reading, users, names, headers)
            if acts.user.min() >= in_graph:
                warn("No user of the actions is in the graph. Check that both write ids alike.")
        check_names_used(reading, headers)
        self.user_ids, self.graph = graph_of(edges, users, undirected)
        places, (self.action_ids, action_places) = users.in_order()[1], names.in_order()
        self._events = acts and Events.from_actions(
            places[acts.user], action_places[acts.action], acts.time, len(action_places)
        )

    def __repr__(self) -> str:
        return f"<adrank.Network of {self.graph.users:,} users, {len(self.graph.targets):,} edges>"

    @cached_property
    def cascades(self) -> Cascades:
        if not self._events:
            raise InputError("This needs the users' actions. Give --actions.")
        return Cascades.from_events(self.graph, self._events, self.window)

    def _action(self, action_id: object) -> int | None:
        if action_id is None:
            return None
        number = self.action_ids.index_of(str(action_id).strip()) if self.cascades else None
        if number is None:
            raise InputError(
                f"The action {action_id!r} is not among the actions. Leave it out for a new one."
            )
        return number

    def reach(self) -> pl.DataFrame:
        """`user_id`, `action_id`, `reach` and `credited_reach`, for everyone who did an action."""
        cascades, events = self.cascades, self.cascades.events
        ids = {"user_id": self.user_ids[events.user], "action_id": self.action_ids[events.action]}
        return pl.DataFrame(
            ids | {"reach": cascades.reach(), "credited_reach": cascades.reach(credited=True)}
        )

    def compare(self, split: str | None = None) -> dict[str, Any]:
        """Under one split, or under all three, of which held-out actions then stand at the top."""
        if split not in (*SPLITS, None):
            raise InputError(f"The split is {split!r}. Choose one of {', '.join(SPLITS)}.")
        cascades, results = self.cascades, {}
        log_reach = np.log1p(cascades.reach())
        for name in [split] if split else SPLITS:
            say("Fitting, split by %s", name)
            results[name] = compare_split(cascades, log_reach, name)
        rest = {
            "splits": results,
            **factors(cascades, log_reach),
            "next_adopter": compare_next_adopters(cascades),
        }
        return next(iter(results.values())) | rest

    def predict(self, action: object = None) -> pl.DataFrame:
        """Each user's expected `log_reach` for an action, and that as a `reach`. The best come first."""
        log_reach = expected_log_reach(self.cascades, self._action(action))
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
        """Up to `k` users to target. `costs` is a table of `user_id` and `cost`; others are not chosen."""
        if not (1 <= k <= MAX_SEEDS and 0.005 <= epsilon < GREEDY and seed >= 0):
            raise InputError(
                f"Give -k from 1 to {MAX_SEEDS:,}, --epsilon from 0.005 to 0.6, and --seed from 0."
            )
        if budget is not None and (costs is None or not 0 <= budget <= MAX_MONEY):
            raise InputError(f"A budget needs --costs, and is an amount from 0 to {MAX_MONEY:,}.")
        number, prices, rng = self._action(action), self._costs(costs, exclude), np.random.default_rng(seed)
        graph, source = self._with_probabilities(number)
        funds, k = None if budget is None else round(budget * MICROS), min(k, graph.users)
        choice, dice = choose_seeds(graph, k, prices, funds, epsilon, rng), Dice.from_graph(graph)

        def judged(seeds: np.ndarray) -> dict[str, Any]:
            curve, margin = simulate_spread(dice, seeds, rng)
            spread = float(curve[-1]) if len(curve) else 0.0
            return {
                "seeds": self.user_ids[seeds].to_list(),
                "spread": spread,
                "spread_interval": [spread - margin, spread + margin],
                "marginal_gains": np.diff(curve, prepend=0).tolist(),
            } | ({} if costs is None else {"cost": int(prices[seeds].sum()) / MICROS})

        merits = {"top_degree": graph.degrees}
        if self._events:
            merits["top_predicted_reach"] = expected_log_reach(self.cascades, number)
        return judged(choice.seeds) | {
            "probabilities": source,
            "guarantee": choice.guarantee,
            "baselines": {
                name: judged(first_affordable(merit, k, prices, funds)) for name, merit in merits.items()
            },
            "largest_cascades": self._largest() if self._events else [],
        }

    def _with_probabilities(self, action: int | None) -> tuple[Graph, str]:
        if len(self.graph.weights):
            return self.graph, "given"
        if self._events and len(self.cascades.passed.edge):
            return self.graph._replace(
                weights=learn_contagion(self.cascades).probabilities(action)
            ), "learned"
        return self.graph.weighted_cascade(), "weighted_cascade"

    def _costs(self, source: Source | None, exclude: Sequence[object]) -> np.ndarray:
        users = self.user_ids.to_frame("user_id").with_columns(cost=0)
        if source is not None:
            frame = read_frame(source, COSTS, ReadOptions())
            checks.id_is_unique(frame)
            given = frame.values.select("user_id", "cost").unique()
            users = users.drop("cost").join(given, "user_id", "left", maintain_order="left")
        barred = pl.Series(
            [str(user).strip() for user in ([exclude] if isinstance(exclude, str) else exclude)],
            dtype=pl.String,
        )
        if len(unknown := barred.filter(~barred.is_in(self.user_ids.implode()))):
            warn("%s of the users to exclude are not in the graph, such as %r.", len(unknown), unknown[0])
        return np.where(
            self.user_ids.is_in(barred.implode()), BARRED, users["cost"].fill_null(BARRED).cast(pl.Int64)
        )

    def _largest(self) -> list[dict[str, Any]]:
        """By the adoptions that followed a friend's, each with its growth over days."""
        events = self.cascades.events
        followed = np.bincount(
            events.action[np.unique(self.cascades.passed.target)], minlength=len(self.action_ids)
        )
        found = []
        for action in np.argsort(-followed, kind="stable")[:LARGEST_CASCADES].tolist():
            times = events.time[events.offsets[action] : events.offsets[action + 1]]
            steps = np.unique(np.linspace(0, len(times) - 1, 40).astype(int))
            growth = {"days": ((times[steps] - times[0]) / 86_400).tolist(), "adopters": (steps + 1).tolist()}
            found.append(
                {
                    "action_id": self.action_ids[action],
                    "adopters": len(times),
                    "followed": int(followed[action]),
                    "growth": growth,
                }
            )
        return found
