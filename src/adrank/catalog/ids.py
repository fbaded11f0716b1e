"""Which advertiser and which campaign an ad belongs to, by name and by 64-bit key."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adrank.core.errors import InputError
from adrank.core.keys import KEY, keys_of, mix
from adrank.core.table import Table
from adrank.io.limits import MAX_ID_BYTES, MAX_ID_LENGTH

# An ad without a campaign or an advertiser stands in for it, under this prefix and its own id.
STAND_IN = "\x1f"


class CampaignId(NamedTuple):
    """A campaign's id is unique within its advertiser.

    The advertiser is "" for a campaign that has none, and for an ad that stands in for a campaign.
    """

    advertiser: str
    campaign: str

    @staticmethod
    def for_ad(ad_id: str, advertiser: str | None, campaign: str | None) -> CampaignId:
        return CampaignId(advertiser or "", campaign) if campaign else CampaignId("", STAND_IN + ad_id)

    @staticmethod
    def from_names(advertiser: str, campaign: str) -> CampaignId:
        """Takes the names that a token and the ledger's entries have, which may be stand-ins."""
        has_advertiser = not advertiser.startswith(STAND_IN) and not campaign.startswith(STAND_IN)
        return CampaignId(advertiser if has_advertiser else "", campaign)

    @property
    def is_stand_in(self) -> bool:
        return self.campaign.startswith(STAND_IN)

    def describe(self) -> str:
        if self.is_stand_in:
            return "no campaign"
        return f"the campaign {self.campaign!r}" + (f" of {self.advertiser!r}" if self.advertiser else "")


def campaign_ids(ads: Table) -> list[CampaignId]:
    """Returns each ad's campaign."""
    names = (ads.ids.tolist(), ads.texts("advertiser_id"), ads.texts("campaign_id"))
    return list(map(CampaignId.for_ad, *names, strict=True))


def keys_of_campaigns(ids: Sequence[CampaignId]) -> np.ndarray:
    names = keys_of(campaign_id.campaign.removeprefix(STAND_IN) for campaign_id in ids)
    advertisers = keys_of(campaign_id.advertiser for campaign_id in ids)
    is_stand_in = np.array([campaign_id.is_stand_in for campaign_id in ids], bool)
    return np.where(is_stand_in, stand_in_keys(names), mix(names, advertisers | KEY(1)))


def campaign_keys(ads: Table) -> np.ndarray:
    """Returns `keys_of_campaigns(campaign_ids(ads))` without making a string for each ad."""
    names = ads.first_keys("campaign_id")
    return np.where(names > 0, mix(names, ads.first_keys("advertiser_id") | KEY(1)), stand_in_keys(ads.keys))


def advertiser_keys(ads: Table) -> np.ndarray:
    names = ads.first_keys("advertiser_id")
    return np.where(names > 0, names, stand_in_keys(ads.keys))


def stand_in_keys(ad_keys: np.ndarray) -> np.ndarray:
    return mix(ad_keys, ad_keys)


def check_id(thing: str, text: str) -> str:
    if not text or text != text.strip() or len(text) > MAX_ID_LENGTH or not text.isprintable():
        raise InputError(
            f"The {thing}'s id is not valid. Give 1 to {MAX_ID_LENGTH} characters, with no outer spaces."
        )
    return text


def check_sellers_id(text: str) -> None:
    if len(text.encode()) > MAX_ID_BYTES:
        raise InputError(f"The id {text[:40]!r}… has over {MAX_ID_BYTES} bytes. Give a shorter one.")
