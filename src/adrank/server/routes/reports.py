"""The routes of reports and monthly statements."""

import asyncio
from datetime import date
from typing import Annotated, Any, Literal

import msgspec
from litestar import Response, get
from litestar.openapi import ResponseSpec
from litestar.params import FromPath, QueryParameter

from adrank.billing.spending import GROUPS, MEASURES, Scope, checked_day, groups_in, id_columns, spending
from adrank.billing.statements import Statement, statement
from adrank.core.errors import NotFound
from adrank.evaluation.reports.serving import spend_schema
from adrank.server.access import advertiser_for
from adrank.server.routes.advertisers import ADVERTISER_PATH
from adrank.server.routes.common import AdvertiserFilter, ApiRequest, path_id

DEFAULT_DAYS = 30
MAX_REPORT_ROWS = 200_000

_By = Annotated[list[str] | None, QueryParameter(description=f"Any of {', '.join(GROUPS)}, with commas.")]
_First = Annotated[str | None, QueryParameter(name="from", description="30 days before `to` by default.")]
_Last = Annotated[str | None, QueryParameter(name="to", description="Today by default.")]
_Format = Annotated[Literal["json", "csv"] | None, QueryParameter(description="Or send `Accept: text/csv`.")]

_COLUMNS = [(name, kind | None, None) for name, kind in spend_schema([*GROUPS.values(), *MEASURES]).items()]
Report: Any = msgspec.defstruct("Report", [("rows", list[msgspec.defstruct("ReportRow", _COLUMNS)])])  # type: ignore[misc]
_A_REPORT = {200: ResponseSpec(Report, description="The report, or the same as CSV", generate_examples=False)}


@get("/v1/reports", summary="Impressions, clicks, spend and sales", responses=_A_REPORT)
async def get_report(
    request: ApiRequest,
    by: _By = None,
    first: _First = None,
    last: _Last = None,
    advertiser_id: AdvertiserFilter = None,
    format: _Format = None,
) -> Response[bytes]:
    state = request.worker.state
    last = checked_day(last or state.calendar.day(request.now).name)
    first = first or date.fromordinal(max(date.fromisoformat(last).toordinal() - DEFAULT_DAYS, 1)).isoformat()
    scope = Scope(first, last, advertiser_for(request.caller, advertiser_id), MAX_REPORT_ROWS)
    groups = groups_in(by or ["campaign"])
    is_csv = format == "csv" if format else "text/csv" in request.headers.get("accept", "")

    def write() -> Response[bytes]:
        rows = spending(state.database, groups, scope)
        columns = [*id_columns(groups), *MEASURES]
        if is_csv:
            from adrank.io.writing import records_as_csv

            headers = {"Content-Disposition": 'attachment; filename="report.csv"'}
            return Response(
                records_as_csv(rows, spend_schema(columns)), media_type="text/csv", headers=headers
            )
        report = {
            "from": checked_day(first),
            "to": last,
            "currency": state.currency.code,
            "time_zone": state.calendar.zone.key,
            "rows": [{name: row[name] for name in columns} for row in rows],
        }
        return Response(msgspec.json.encode(report), media_type="application/json")

    return await asyncio.to_thread(write)


@get(ADVERTISER_PATH + "/statements/{month:str}", summary="Read the statement of a month, such as 2027-01")
async def get_statement(request: ApiRequest, advertiser_id: FromPath[str], month: FromPath[str]) -> Statement:
    state = request.worker.state
    advertiser = path_id("advertiser", advertiser_id)
    found = await request.read(
        lambda reader: statement(reader, advertiser, month, state.calendar, state.currency)
    )
    if month > state.calendar.month(request.now):
        raise NotFound(f"The month {month} has not begun.")
    return found
