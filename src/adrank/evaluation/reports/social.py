"""Lays out the results of the social commands as tables of text."""

from typing import Any

from adrank.evaluation.reports.tables import TextTable, number

_SPLIT_DESCRIPTIONS = {
    "actions": "held-out actions, from what is known before launch",
    "time": "the last quarter of the time, from what was known at its start",
    "pairs": "held-out pairs, where training sees the rest of each cascade",
}


def _label(name: str) -> str:
    return name.replace("_", " ")


def reach_tables(result: dict[str, Any]) -> list[TextTable]:
    """Returns the tables for the result of `Network.compare`."""
    return [
        *_factor_tables(result),
        *(_split_table(split, scores) for split, scores in result["splits"].items()),
        _next_adopter_table(result["next_adopter"]),
    ]


def _factor_tables(result: dict[str, Any]) -> list[TextTable]:
    def cell(group: dict[str, Any]) -> str:
        return f"{number(group['mean'], '.2f')} ({group['events']:,})"

    by_hops = [
        [name, cell(groups["influence"]), cell(groups["prone"])]
        for name, groups in result["by_neighbourhood"].items()
    ]
    by_action = [[name, cell(group)] for name, group in result["by_user_and_action"].items()]
    variation = [[name, number(value, ".2f")] for name, value in result["coefficient_of_variation"].items()]
    title = "Mean log(1 + reach), and events, by active factors"
    return [
        TextTable(
            title=f"{title} (Table 4)", headers=["active", "by influence", "by proneness"], rows=by_hops
        ),
        TextTable(title=f"{title} (Table 5)", headers=["active", "by influence"], rows=by_action),
        TextTable(
            title="Mean coefficient of variation of log(1 + reach)", headers=["within", ""], rows=variation
        ),
    ]


def _split_table(split: str, scores: dict[str, Any]) -> TextTable:
    rows = [
        [
            _label(name),
            number(mse),
            number(scores["kl_divergence"][name]),
            number(scores["improvement"].get(name), "+.1f"),
            number(scores["p_value"].get(name), ".3f"),
        ]
        for name, mse in scores["mse"].items()
    ]
    return TextTable(
        title=f"Predicting {_SPLIT_DESCRIPTIONS[split]} (Table 6)",
        headers=["", "MSE", "KL divergence", "model's improvement %", "p"],
        rows=rows,
    )


def _next_adopter_table(models: dict[str, Any]) -> TextTable:
    measures = ("mean_reciprocal_rank", "hits_at_10", "auc")
    rows = [[_label(name), *(number(scores[key]) for key in measures)] for name, scores in models.items()]
    return TextTable(
        title="Who adopts next, in held-out cascades",
        headers=["probabilities", "MRR", "hits@10", "AUC"],
        rows=rows,
    )


def seed_tables(result: dict[str, Any]) -> list[TextTable]:
    """Returns the tables for the result of `Network.seeds`."""
    gains = zip(result["seeds"], result["marginal_gains"], strict=True)
    seed_rows = [[str(rank), user, f"{gain:,.1f}"] for rank, (user, gain) in enumerate(gains, 1)]
    choices = {"these seeds": result} | result["baselines"]
    return [
        TextTable(title="Whom to target", headers=["#", "user", "marginal gain"], rows=seed_rows, left=2),
        TextTable(
            title=f"Spread under {_label(result['probabilities'])} probabilities, with 95% intervals",
            headers=["", "users", "spread", "cost"],
            rows=[_spread_row(name, choice) for name, choice in choices.items()],
        ),
    ]


def _spread_row(name: str, choice: dict[str, Any]) -> list[str]:
    low, high = choice["spread_interval"]
    return [
        _label(name),
        str(len(choice["seeds"])),
        f"{choice['spread']:,.1f} [{low:,.1f}, {high:,.1f}]",
        number(choice.get("cost"), ",.2f"),
    ]


def seed_notes(result: dict[str, Any]) -> list[str]:
    return [f"The spread counts the seeds, and is at least {result['guarantee']:.0%} of the best possible."]


def cascades_table(cascades: list[dict[str, Any]]) -> TextTable:
    rows = [
        [cascade["action_id"], f"{cascade['adopters']:,}", f"{cascade['followed']:,}"] for cascade in cascades
    ]
    return TextTable(
        title="The largest cascades", headers=["action", "adopters", "after a friend"], rows=rows
    )
