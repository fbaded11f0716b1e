"""Says in plain words whether a trained model can be trusted."""

from typing import Any

NOTICEABLE_LEVEL = 0.05


def verdict_lines(summary: dict[str, Any]) -> list[str]:
    verdict = summary["verdict"]
    lines = _column_lines(summary["screened_columns"])
    is_update = "updated_from" in summary
    if verdict["too_small"] and is_update:
        return [*lines, "The new log has too few clicks to judge the model by."]
    if verdict["too_small"]:
        size = f"{_counted(summary['rows'], 'row')} and {_counted(summary['clicks'], 'click')}"
        return [
            *lines,
            f"This log is too small to learn from: it has {size}. The model's click rates are guesses. "
            "Train again when it has a few hundred rows with clicks, and as many without.",
        ]
    if not verdict["judged"]:
        return [
            *lines,
            "The model cannot be judged: the quarter of the log that was held out lacks clicks, or skips. "
            "If the log has times, check that its latest clicks were recorded.",
        ]
    if is_update:
        subject = "On the new log, the model as it was before this update"
    else:
        subject = "On a quarter of the log that was held out, the model"
    if summary["method"] == "lr":
        level = (
            "The method lr sees clicked requests only, so its rates are no probabilities. Use auto for those."
        )
    else:
        level = _level(verdict)
    return [*lines, f"{subject} {_comparison(verdict)}", *_order(summary), level]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _comparison(verdict: dict[str, Any]) -> str:
    baseline = "position alone" if verdict["has_positions"] else "the average click rate"
    gain = verdict["gain"]
    size = f"{abs(gain):.1%} {'lower' if gain >= 0 else 'higher'}, give or take {verdict['gain_error']:.1%}"
    if not verdict["beyond_chance"]:
        return f"is no better than {baseline}: its error (log loss) is {size}, which may be chance."
    if gain < 0:
        return f"is worse than {baseline}: its error (log loss) is {size}, which is beyond chance."
    return f"is better than {baseline}: its error (log loss) is {size}, which is beyond chance."


def _order(summary: dict[str, Any]) -> list[str]:
    ours = summary["validation"]["micro_auc"]
    if ours is None:
        return []
    baseline = summary["verdict"]["baseline"]["micro_auc"]
    name = "Position alone" if summary["verdict"]["has_positions"] else "A coin"
    return [f"It puts a clicked ad above a skipped one {ours:.1%} of the time. {name} does {baseline:.1%}."]


def _level(verdict: dict[str, Any]) -> str:
    state = "right" if verdict["level_is_right"] else "too high" if verdict["level"] > 1 else "too low"
    if verdict["level_is_right"] and abs(verdict["level"] - 1) > NOTICEABLE_LEVEL:
        state = "within chance of right"
    return f"Its level is {state}: it predicted {100 * verdict['level']:.0f} clicks for every 100 that came."


def _column_lines(columns: list[dict[str, Any]]) -> list[str]:
    lines = []
    for column in columns:
        if column["after_click"]:
            sign = "has such a name" if column["by_name"] else "is so good"
            advice = "If so, train without it." if column["used"] else "If so, keep it out."
            lines.append(
                f"The column {column['column']} {sign} that it probably comes after the click. {advice}"
            )
    helpful = [column["column"] for column in columns if not column["after_click"]]
    if helpful:
        options = " ".join(f"--feature {name}" for name in helpful)
        lines.append(
            f"Columns that were left out would help. If they are known before an ad is shown, add {options}"
        )
    return lines
