"""Defines the `adrank social` commands: reach, compare, predict and seeds."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import adrank
from adrank.cli import options as o
from adrank.cli.output import print_json, print_line, print_table
from adrank.cli.views import show_tables
from adrank.evaluation.reports.social import reach_tables, seed_notes, seed_tables

Graph = Annotated[list[Path], Option(help="Edges from a source to a target whom it can influence.")]
_ACTIONS = Option(help="user_id, action_id and time; or a click log.")
Window = Annotated[
    str | None, Option(help="How soon an action must follow, such as 30d.", show_default="none")
]
Action = Annotated[str | None, Option(metavar="ID", help="A known action.", show_default="a new one")]
SHOWN_USERS = 20


def _write(rows: Any, output: Path, json: bool) -> None:
    from adrank.io.writing import write_table

    write_table(rows, output)
    if json:
        print_json({"rows": rows.height, "output": str(output)})
    else:
        print_line(f"Wrote {rows.height:,} rows to {output}")


def reach(
    graph: Graph,
    actions: Annotated[list[Path], _ACTIONS],
    output: o.Output,
    window: Window = None,
    undirected: o.Undirected = False,
    column: o.Columns = None,
    ignore: o.Ignore = None,
    encoding: o.Encoding = None,
    json: o.Json = False,
) -> None:
    """Write how far each user's action spread."""
    o.check_table_output(output, graph, actions)
    network = adrank.Network(
        graph, actions, window=window, undirected=undirected, **o.reading(column, ignore, encoding)
    )
    _write(network.reach(), output, json)


def compare(
    graph: Graph,
    actions: Annotated[list[Path], _ACTIONS],
    window: Window = None,
    split: Annotated[str | None, Option(help="pairs, actions or time.", show_default="all three")] = None,
    undirected: o.Undirected = False,
    column: o.Columns = None,
    ignore: o.Ignore = None,
    encoding: o.Encoding = None,
    json: o.Json = False,
) -> None:
    """Test the model of reach and the cascade model against baselines."""
    network = adrank.Network(
        graph, actions, window=window, undirected=undirected, **o.reading(column, ignore, encoding)
    )
    result = network.compare(split)
    if json:
        print_json(result)
    else:
        show_tables(reach_tables(result))


def predict(
    graph: Graph,
    actions: Annotated[list[Path], _ACTIONS],
    action: Action = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Write every user here.")] = None,
    window: Window = None,
    undirected: o.Undirected = False,
    column: o.Columns = None,
    ignore: o.Ignore = None,
    encoding: o.Encoding = None,
    json: o.Json = False,
) -> None:
    """Predict each user's reach for an action."""
    o.check_table_output(output, graph, actions)
    network = adrank.Network(
        graph, actions, window=window, undirected=undirected, **o.reading(column, ignore, encoding)
    )
    rows = network.predict(action)
    if output:
        _write(rows, output, json)
    elif json:
        for row in rows.iter_rows(named=True):
            print_json(row)
    else:
        cells = [[user, f"{user_reach:.4g}"] for user, user_reach, _ in rows.head(SHOWN_USERS).iter_rows()]
        print_table(
            f"The best {len(cells)} of {rows.height:,} users (-o writes all)", ["user", "reach"], cells
        )


def seeds(
    graph: Graph,
    k: Annotated[int, Option("-k", help="How many users to target.")],
    actions: Annotated[list[Path] | None, _ACTIONS] = None,
    action: Action = None,
    costs: Annotated[Path | None, Option(help="A table of user_id and cost.")] = None,
    budget: Annotated[float | None, Option(help="The most that the seeds may cost.")] = None,
    exclude: Annotated[list[str] | None, Option(help="A user not to choose, or a table of user_id.")] = None,
    epsilon: Annotated[float, Option(help="Of the guarantee 1 - 1/e - epsilon.")] = 0.1,
    seed: Annotated[int, Option(help="The same seed gives the same answer.")] = 0,
    report: o.Report = None,
    window: Window = None,
    undirected: o.Undirected = False,
    column: o.Columns = None,
    ignore: o.Ignore = None,
    encoding: o.Encoding = None,
    json: o.Json = False,
) -> None:
    """Choose whom to target, so that an ad spreads furthest."""
    from adrank.io.entities import user_ids

    o.check_output(report, graph, actions, costs)
    excluded_users: list[str] = []
    for user_or_file in exclude or []:
        if Path(user_or_file).is_file():
            excluded_users.extend(user_ids(user_or_file))
        else:
            excluded_users.append(user_or_file)
    reading = o.reading(column, ignore, encoding)
    network = adrank.Network(graph, actions or None, window=window, undirected=undirected, **reading)
    result = network.seeds(
        k, action=action, costs=costs, budget=budget, exclude=excluded_users, epsilon=epsilon, seed=seed
    )
    if report:
        from adrank.evaluation.reports.page import write_seeds

        write_seeds(result, report)
    if json:
        print_json(result)
    else:
        show_tables(seed_tables(result), seed_notes(result))
