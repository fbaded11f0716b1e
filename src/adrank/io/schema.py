"""The tables that adrank reads, and how their headers map to our column names."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from adrank.core.errors import InputError

ColumnKind = Literal["id", "text", "list", "category", "number", "count", "click", "money", "time", "share"]


class ReadOptions(Struct, frozen=True):
    """Says how to read one user's files. A model remembers it."""

    columns: dict[str, str] = {}  # our name: theirs
    ignore: list[str] = []
    features: list[str] = []  # further columns of the log
    encoding: str | None = None
    kinds: dict[str, ColumnKind] = {}  # "table.column": the kind that a feature column had in training
    first_position: int = 1

    def changed(self, changes: ReadOptions) -> ReadOptions:
        """Returns these options for further files, with `changes` taking precedence."""
        chosen = set(map(plain_name, changes.columns.values()))
        return replace(
            self,
            columns=self.columns | changes.columns,
            ignore=[name for name in self.ignore if plain_name(name) not in chosen] + changes.ignore,
            encoding=changes.encoding or self.encoding,
        )


def read_options_from(
    columns: Mapping[str, str] | None,
    ignore: Sequence[str],
    encoding: str | None,
    features: Sequence[str] = (),
) -> ReadOptions:
    """Returns the options that the arguments of a public function describe."""
    return ReadOptions(
        columns={plain_name(ours): theirs for ours, theirs in (columns or {}).items()},
        ignore=_as_list(ignore),
        features=_as_list(features),
        encoding=encoding,
    )


def _as_list(names: Sequence[str]) -> list[str]:
    """Returns a list of names. A single name stands for a list of one."""
    return [names] if isinstance(names, str) else list(names)


class Schema(Struct, frozen=True):
    """Describes one kind of table: its columns, and the other headers that they go by."""

    name: str
    needed: list[str]
    kinds: dict[str, ColumnKind]
    synonyms: dict[str, str]  # our name: theirs, "a b / c" meaning a or b, and only failing those c


HIERARCHY = ["advertiser_id", "account_id", "campaign_id", "ad_group_id", "creative_id", "keyword_id"]
AD_KINDS: dict[str, ColumnKind] = {
    **dict.fromkeys(["title", "description", "url", "image_url", "status"], "text"),
    **dict.fromkeys(["keywords", "negative_keywords", "categories"], "list"),
    **dict.fromkeys(["bid", "daily_budget", "total_budget"], "money"),
    **dict.fromkeys(["start", "end"], "time"),
    "frequency_cap": "count",
    **dict.fromkeys(HIERARCHY, "id"),
}
# An ads table may also give its campaigns' terms. In a log, these names are free.
CAMPAIGN_KINDS: dict[str, ColumnKind] = {
    "campaign_status": "text",
    "campaign_start": "time",
    "campaign_end": "time",
    "campaign_bid": "money",
    "campaign_frequency_cap": "count",
}
# While an ad waits for review, its links lead to the `approved_url`.
REVIEW_KINDS: dict[str, ColumnKind] = {"review": "text", "approved_url": "text"}
# These are features like any other column, but are never numbers.
DEFAULT_KINDS: dict[str, ColumnKind] = {"ads.product_id": "category", "ads.availability": "category"}
_AD_ID = "item_id product_id listing_id sku doc_id"
_USER_ID = "uuid uid visitor_id customer_id"
_HIERARCHY_SYNONYMS = {
    "advertiser_id": "advertiser / advertiser_name seller_id",
    "account_id": "account / account_name",
    "campaign_id": "campaign / campaign_name",
    "ad_group_id": "ad_group / ad_group_name",
    "keywords": "keyword search_keyword / targeting / keyword_text",
}

LOG = Schema(
    name="log",
    needed=["ad_id", "click"],
    kinds={
        **dict.fromkeys(["request_id", "ad_id", "site", "page_id", "user_id"], "id"),
        **dict.fromkeys(["position", "depth", "impressions"], "count"),
        "click": "click",
        "time": "time",
        "query": "text",
        "propensity": "share",
        **AD_KINDS,
    },
    synonyms={
        "ad_id": f"{_AD_ID} / ad item",
        "click": "clicked clicks is_click is_clicked / label",
        "request_id": "display_id req_id / search_id srch_id auction_id request",
        "time": "timestamp datetime event_time ts / timestamp_view created_at / date / day",
        "position": "pos / rank slot",
        "site": "site_id / publisher publisher_id / placement",
        "query": "search_term customer_search_term search_query / query_id",
        "page_id": "document_id",
        "user_id": f"{_USER_ID} / user",
        "propensity": "propensity_score pscore",
        "impressions": "impr impression imps",
        **_HIERARCHY_SYNONYMS,
    },
)
CLICKS = Schema(
    name="clicks",
    needed=["request_id", "ad_id"],
    kinds={name: LOG.kinds[name] for name in ("request_id", "ad_id", "click")},
    synonyms=LOG.synonyms,
)
ADS = Schema(
    name="ads",
    needed=["ad_id"],
    kinds={"ad_id": "id", **AD_KINDS, **CAMPAIGN_KINDS, **REVIEW_KINDS},
    synonyms={
        "ad_id": f"{_AD_ID} / id",
        "title": "headline product_title / product_name name",
        "url": "final_url landing_page / link",
        "image_url": "image_link",
        "categories": "category / genres",
        "status": "ad_status / keyword_status",
        "start": "start_date",
        "end": "end_date",
        "campaign_start": "campaign_start_date",
        "campaign_end": "campaign_end_date",
        **_HIERARCHY_SYNONYMS,
    },
)
USERS = Schema(
    name="users",
    needed=["user_id"],
    kinds={"user_id": "id", "categories": "list"},
    synonyms={"user_id": f"{_USER_ID} / user id", "categories": "interests category"},
)
PAGES = Schema(
    name="pages",
    needed=["page_id"],
    kinds={"page_id": "id", **dict.fromkeys(["url", "title", "text", "html"], "text"), "categories": "list"},
    synonyms={"page_id": "document_id / id", "text": "body content", "categories": "category"},
)
JUDGMENTS = Schema(
    name="judgments",
    needed=["ad_id", "query", "grade"],
    kinds={"ad_id": "id", "query": "text", "grade": "number"},
    synonyms={
        "ad_id": f"{_AD_ID} / product_uid",
        "query": LOG.synonyms["query"],
        "grade": "relevance / rating label",
    },
)
DOCUMENTS = Schema(
    name="documents",
    needed=["text"],
    kinds={"id": "id", **dict.fromkeys(["url", "title", "text", "html"], "text"), "keywords": "list"},
    synonyms={
        "id": "document_id doc_id page_id",
        "text": "body content / abstract article document",
        "keywords": "keyphrases key_phrases / keyword tags labels",
    },
)
TIERS = [f"tier_{level}" for level in range(1, 9)]
TAXONOMY = Schema(
    name="taxonomy",
    needed=["name"],
    kinds={"id": "id", "parent": "id", **dict.fromkeys(["name", *TIERS], "text")},
    synonyms={
        "id": "unique_id category_id",
        "parent": "parent_id",
        "name": "category_name / category categories path / title label",
        **{tier: tier.replace("tier", "level") for tier in TIERS},
    },
)
GRAPH = Schema(
    name="graph",
    needed=["source", "target"],
    kinds={"source": "id", "target": "id", "probability": "share"},
    synonyms={
        "source": "source_id src from from_id from_node_id from_user followee / user_id user node_1 u",
        "target": "target_id dst dest to to_id to_node_id to_user follower / friend_id friend node_2 v",
        "probability": "prob p",
    },
)
ACTIONS = Schema(
    name="actions",
    needed=["action_id", "user_id", "time"],
    kinds={"action_id": "id", "user_id": "id", "time": "time", "click": "click"},
    synonyms={
        "action_id": f"action cascade_id / ad_id / {_AD_ID} group_id / ad item",
        "click": "clicked clicks is_click is_clicked",
        **{name: LOG.synonyms[name] for name in ("user_id", "time")},
    },
)
COSTS = Schema(
    name="costs",
    needed=["user_id", "cost"],
    kinds={"user_id": "id", "cost": "money"},
    synonyms=USERS.synonyms | {"cost": "price fee"},
)
SCHEMAS = [LOG, ADS, USERS, PAGES, JUDGMENTS, DOCUMENTS, TAXONOMY, GRAPH, ACTIONS]

# An ad platform's report has no ad ids. These columns stand for the ad there.
REPORT_ID_COLUMNS = ("campaign_id", "ad_group_id", "keywords")
# A report with none of them is about one ad, which gets this id.
REPORT_AD_ID = "report"

_OUTCOME = re.compile(
    r"(^|_)(clicks?|clicked|impr|imps|impressions?|ctr|cvr|cpc|cpa|cpm|costs?|spend|spent|conv|conversions?"
    r"|converted|revenue|roas|acos|orders|purchases)(_|$)"
)


def plain_name(header: str) -> str:
    """Returns a header in snake case: `Ad Group Name ` becomes `ad_group_name`."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", header).casefold()).strip("_")


def free_name(column: str) -> str:
    """Returns a name for a column of an earlier release's ads that has no meaning of its own today."""
    return f"{column}_other" if column in CAMPAIGN_KINDS | REVIEW_KINDS else column


def _squeezed(header: str) -> str:
    """Returns the form in which headers are compared: `Ad ID` and `ad_id` are both `adid`."""
    return plain_name(header).replace("_", "")


def is_outcome(name: str) -> bool:
    """Returns whether a column tells what happened after an ad was shown, and so cannot be a feature."""
    return bool(_OUTCOME.search(name))


def candidates_for(schema: Schema, headers: Iterable[str], reading: ReadOptions) -> dict[str, list[str]]:
    """Returns, for each of our columns that is there, the headers with the best claim to it.

    The user's choice comes first, then our name for the column, and then its synonyms.
    """
    ignored = set(map(_squeezed, reading.ignore))
    unclaimed: dict[str, list[str]] = {}
    for header in headers:
        if _squeezed(header) not in ignored:
            unclaimed.setdefault(_squeezed(header), []).append(header)

    claims = {}
    for ours, theirs in reading.columns.items():
        if ours in schema.kinds and _squeezed(theirs) in unclaimed:
            claims[ours] = unclaimed.pop(_squeezed(theirs))
    for ours in schema.kinds:
        if ours not in claims and _squeezed(ours) in unclaimed:
            claims[ours] = unclaimed.pop(_squeezed(ours))
    features = set(map(_squeezed, reading.features)) if schema is LOG else set()
    for ours in schema.kinds:
        for tier in schema.synonyms.get(ours, "").split("/"):
            synonyms = tier.replace("_", "").split()
            present = [name for name in synonyms if name in unclaimed and name not in features]
            if present and ours not in claims:
                claims[ours] = [header for name in present for header in unclaimed.pop(name)]
    return claims


def our_names(schema: Schema, headers: list[str], reading: ReadOptions, place: str) -> dict[str, str]:
    """Returns the column name of every header that is not ignored. An unknown one gets its plain name."""
    names = {}
    for ours, theirs in candidates_for(schema, headers, reading).items():
        if len(theirs) > 1:
            raise InputError(
                f"{place}: the columns {theirs[0]!r} and {theirs[1]!r} could both be {ours}. "
                f"Choose one with --column {ours}=NAME, or rename the other."
            )
        names[theirs[0]] = ours
    ignored = set(map(_squeezed, reading.ignore))
    taken = set(schema.kinds)
    for header in headers:
        if header not in names and _squeezed(header) not in ignored:
            name = plain_name(header) or "unnamed"
            while name in taken:
                name += "_other"
            names[header] = name
            taken.add(name)
    return names


def is_report(headers: Mapping[str, str]) -> bool:
    """Returns whether these headers, by our column names, are those of an ad platform's search-term report.

    Such a report names no ad: its ad is the campaign, ad group and keyword together.
    """
    if "ad_id" in headers or "query" not in headers:
        return False
    has_ad_column = any(name in headers for name in REPORT_ID_COLUMNS)
    if "impressions" in headers:
        return has_ad_column or "request_id" not in headers
    # A report to predict has no outcomes. A log of single impressions has to name its ads.
    is_impression_log = any(name in headers for name in ("click", "request_id", "position", "user_id"))
    return not is_impression_log and (has_ad_column or "term" in plain_name(headers["query"]))


def check_names_used(
    reading: ReadOptions, headers: Iterable[str], schemas: Iterable[Schema] = SCHEMAS
) -> None:
    """Refuses a misspelt --column or --ignore, which would otherwise silently do nothing."""
    known = {name for schema in schemas for name in schema.kinds}
    if unknown := reading.columns.keys() - known:
        raise InputError(
            f"--column {min(unknown)}=…: no table has such a column. Choose from {', '.join(sorted(known))}."
        )
    headers = list(dict.fromkeys(headers))
    present = set(map(_squeezed, headers))
    for option, names in (("--column", reading.columns.values()), ("--ignore", reading.ignore)):
        for name in names:
            if _squeezed(name) not in present:
                raise InputError(
                    f"{option} names {name!r}, but no file has it. The columns are {', '.join(headers)}."
                )
