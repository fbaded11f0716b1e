"""Defines the commands that need no data of the user's: simulate and demo."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import adrank
from adrank.cli import options as o
from adrank.cli.output import print_json, print_line
from adrank.cli.views import show_decision, show_tables
from adrank.core.errors import InputError
from adrank.core.progress import say
from adrank.evaluation.reports.tables import metrics_table

DEMO_REQUESTS = 30_000
DEMO_ADS = 2_000
DEMO_QUERY = "trail shoes"
DEMO_FOLDER = Path("adrank-demo")
DEMO_MODEL = "demo.adrank"


def simulate(
    output: Annotated[Path, Option("--output", "-o", help="The folder to write into.")],
    requests: Annotated[int, Option(help="Each shows about 8 ads.")] = 100_000,
    n_ads: Annotated[int, Option(help="The size of the inventory.")] = 5_000,
    seed: Annotated[int, Option(help="The same seed gives the same market.")] = 0,
    contagion: Annotated[float, Option(help="What a friend's click adds to an ad's log-odds.")] = 0.0,
    json: o.Json = False,
) -> None:
    """Write a simulated market: ads, users, pages, a graph, a click log, and the true click rates."""
    from adrank.simulate.traffic import simulate as run

    simulation = run(requests, n_ads, seed, contagion)
    simulation.write(output)
    counts = {
        "requests": requests,
        "rows": simulation.log.height,
        "clicks": simulation.log["click"].sum(),
        "ads": n_ads,
    }
    if json:
        print_json(counts | {"output": str(output)})
    else:
        summary = ", ".join(f"{count:,} {name}" for name, count in counts.items())
        print_line(f"Simulated {summary} in {output}")


def demo(
    folder: Annotated[Path, Argument(metavar="[DIR]", help="Where to leave the files.")] = DEMO_FOLDER,
    json: o.Json = False,
) -> None:
    """Simulate a marketplace, train, compare methods and rank ads."""
    from adrank.simulate.traffic import simulate as run

    tables: dict[str, Any] = {name: folder / f"{name}.parquet" for name in ("log", "ads", "users", "pages")}
    existing = [path for path in tables.values() if path.exists()]
    is_simulated = (folder / "truth.parquet").exists()
    if existing and not is_simulated:
        raise InputError(f"{existing[0]}: the demo would replace this file. Name another folder.")
    say("Simulating %s requests", f"{DEMO_REQUESTS:,}")
    run(DEMO_REQUESTS, DEMO_ADS).write(folder)
    log = tables.pop("log")
    model = adrank.train(log, **tables)
    model.save(folder / DEMO_MODEL)
    result = adrank.compare(log, **tables, methods=["lr", "svm", "pairwise", "auto"])
    decision = model.rank(query=DEMO_QUERY, user_id="u1", site="search")
    if json:
        print_json({"simulated": True, "comparison": result, "decision": decision})
        return
    print_line(
        f"The files are in {folder}. Try: adrank rank {folder / DEMO_MODEL} --query 'dog food' --explain"
    )
    show_tables([metrics_table("Methods on the last week of the simulated log", result["methods"])])
    show_decision(decision, f"Ads for {DEMO_QUERY!r}")
