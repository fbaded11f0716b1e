"""Counts each user's impressions of the ads and campaigns that have a frequency cap."""

from collections import Counter

from adrank.billing.events import Event
from adrank.catalog.campaigns import load_campaigns
from adrank.catalog.ids import CampaignId, keys_of_campaigns
from adrank.core.keys import as_signed, key_of
from adrank.io.database.connection import Transaction
from adrank.io.database.schema import views


def count_views(transaction: Transaction, impressions: list[Event]) -> None:
    impressions = [event for event in impressions if event.ticket.viewer]
    ids = [CampaignId.from_names(event.ticket.advertiser, event.ticket.campaign) for event in impressions]
    capped = [
        campaign for campaign in load_campaigns(transaction, set(ids)).values() if campaign.frequency_cap
    ]
    keys = keys_of_campaigns([campaign.id for campaign in capped]).tolist() if capped else []
    campaign_caps = {
        campaign.id: (key, campaign.frequency_cap) for campaign, key in zip(capped, keys, strict=True)
    }
    counts: Counter[tuple[str, int, int]] = Counter()
    caps = {}
    for event, campaign_id in zip(impressions, ids, strict=True):
        ticket = event.ticket
        for key, cap in ((key_of(ticket.ad), ticket.cap), campaign_caps.get(campaign_id, (0, 0))):
            if cap:
                counts[event.day, ticket.viewer, key] += 1
                caps[key] = cap
    rows = [
        {
            "day": day,
            "viewer": viewer,
            "subject": as_signed(key),
            "count": count,
            "cap": caps[key],
            "seq": transaction.seq,
        }
        for (day, viewer, key), count in counts.items()
    ]
    transaction.upsert(views, rows, summed=["count"])
