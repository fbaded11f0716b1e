"""Social results as tables of text."""

from typing import Any

from adrank.evaluation.reports.tables import TextTable, number

_SPLITS = {
    "actions": "held-out actions, from what is known before launch",
    "time": "the last quarter of the time, from what was known at its start",
    "pairs": "held-out pairs, where training sees the rest of each cascade",
}


def _words(name: str) -> str:
    return name.replace("_", " ")


def reach_tables(result: dict[str, Any]) -> list[TextTable]:
    def cell(own: dict[str, Any]) -> str:
        return f"{number(own['mean'], '.2f')} ({own['events']:,})"

    by_hops = [[name, *map(cell, own.values())] for name, own in result["by_neighbourhood"].items()]
    by_action = [[name, cell(own)] for name, own in result["by_user_and_action"].items()]
    variation = [[name, number(own, ".2f")] for name, own in result["coefficient_of_variation"].items()]
    title = "Mean log(1 + reach), and events, by active factors (Table {})"
    tables = [
        TextTable(title.format(4), ["active", "by influence", "by proneness"], by_hops),
        TextTable(title.format(5), ["active", "by influence"], by_action),
        TextTable("Mean coefficient of variation of log(1 + reach)", ["within", ""], variation),
    ]
    for split, own in result["splits"].items():
        rows = [
            [_words(name), number(mse), number(own["kl_divergence"][name])]
            + [
                number(own[key].get(name), form)
                for key, form in (("improvement", "+.1f"), ("p_value", ".3f"))
            ]
            for name, mse in own["mse"].items()
        ]
        headers = ["", "MSE", "KL divergence", "model's improvement %", "p"]
        tables.append(TextTable(f"Predicting {_SPLITS[split]} (Table 6)", headers, rows))
    keys = ("mean_reciprocal_rank", "hits_at_10", "auc")
    rows = [
        [_words(name), *(number(own[key]) for key in keys)] for name, own in result["next_adopter"].items()
    ]
    return [
        *tables,
        TextTable("Who adopts next, in held-out cascades", ["probabilities", "MRR", "hits@10", "AUC"], rows),
    ]


def seed_tables(result: dict[str, Any]) -> list[TextTable]:
    pairs = enumerate(zip(result["seeds"], result["marginal_gains"], strict=True), 1)
    spreads = [
        [
            _words(name),
            str(len(own["seeds"])),
            "{:,.1f} [{:,.1f}, {:,.1f}]".format(own["spread"], *own["spread_interval"]),
            number(own.get("cost"), ",.2f"),
        ]
        for name, own in ({"these seeds": result} | result["baselines"]).items()
    ]
    title = f"Spread under {_words(result['probabilities'])} probabilities, with 95% intervals"
    return [
        TextTable(
            "Whom to target",
            ["#", "user", "marginal gain"],
            [[str(at), user, f"{gain:,.1f}"] for at, (user, gain) in pairs],
            2,
        ),
        TextTable(title, ["", "users", "spread", "cost"], spreads),
    ]


def seed_notes(result: dict[str, Any]) -> list[str]:
    return [f"The spread counts the seeds, and is at least {result['guarantee']:.0%} of the best possible."]


def cascades_table(cascades: list[dict[str, Any]]) -> TextTable:
    rows = [[one["action_id"], f"{one['adopters']:,}", f"{one['followed']:,}"] for one in cascades]
    return TextTable("The largest cascades", ["action", "adopters", "after a friend"], rows)
