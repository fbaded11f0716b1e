"""These are the words of the simulated market. Brands are made of syllables, and name nobody."""

# These are each category's products. After a slash comes a synonym, which shoppers use and ads do not.
_PRODUCTS = {
    "running": "trail shoes/offroad sneakers, running jacket/jogging coat, sports watch/fitness tracker, "
    "running socks/jogging hosiery, water bottle/drinking flask",
    "camping": "dome tent/pop up shelter, sleeping bag/bedroll, camping stove/portable burner, "
    "hiking backpack/trekking rucksack, head torch/headlamp flashlight",
    "cycling": "road bike/racing bicycle, bike helmet/cycle headgear, bike lock/bicycle chain, "
    "floor pump/tyre inflator, bike saddle/bicycle seat",
    "kitchen": "chef knife/cooking blade, frying pan/skillet, electric kettle/water boiler, "
    "stand mixer/dough machine, cutting board/chopping block",
    "coffee": "espresso machine/cappuccino maker, coffee grinder/bean mill, coffee beans/arabica roast, "
    "travel mug/insulated cup, milk frother/latte whisk",
    "furniture": "corner sofa/sectional couch, office chair/desk seat, dining table/dinner set, "
    "book shelf/bookcase, floor lamp/standing light",
    "bedroom": "foam mattress/bed pad, duvet cover/comforter case, down pillow/feather cushion, "
    "blackout curtains/dark drapes, alarm clock/wake up timer",
    "garden": "lawn mower/grass cutter, garden hose/watering pipe, pruning shears/branch clippers, "
    "flower pots/planters, charcoal grill/barbecue",
    "tools": "cordless drill/power driver, socket set/ratchet kit, step ladder/folding stool, "
    "circular saw/wood cutter, tool box/hardware chest",
    "computers": "gaming laptop/games notebook, wide monitor/pc display, mechanical keyboard/typing deck, "
    "wifi router/internet modem, laser printer/document copier",
    "audio": "wireless headphones/bluetooth earphones, smart speaker/voice assistant, "
    "record player/vinyl turntable, studio microphone/podcast mic, sound bar/tv audio",
    "phones": "phone case/mobile cover, fast charger/usb adapter, power bank/spare battery, "
    "screen protector/tempered glass, car mount/dashboard holder",
    "pets": "dog food/puppy kibble, cat litter/kitten sand, dog leash/puppy lead, fish tank/aquarium, "
    "scratching post/kitten tower",
    "baby": "baby stroller/infant pram, car seat/toddler booster, wooden crib/infant cot, "
    "cloth diapers/reusable nappies, building blocks/stacking toys",
    "beauty": "face cream/skin moisturiser, hair dryer/blow styler, electric razor/beard shaver, "
    "sun lotion/sunscreen, floral perfume/fragrance",
    "travel": "cabin suitcase/carry on luggage, city hotel/downtown lodging, rental car/auto hire, "
    "travel insurance/trip cover, weekend flights/airline tickets",
}
CATEGORIES = list(_PRODUCTS)
PRODUCTS_A_CATEGORY = 5
_NAMES = [pair.split("/") for products in _PRODUCTS.values() for pair in products.split(", ")]
PRODUCTS = [name for name, _ in _NAMES]
SYNONYMS = [synonym for _, synonym in _NAMES]
STYLES = [
    "budget",
    "premium",
    "compact",
    "classic",
    "durable",
    "lightweight",
    "modern",
    "eco",
    "deluxe",
    "everyday",
]
OFFERS = [
    "Free delivery this week.",
    "Two years of warranty.",
    "Save a fifth today.",
    "Returns within 60 days.",
    "New for this season.",
    "Pay in three parts.",
    "While stocks last.",
    "Ask for a quote.",
]
HEADLINES = [
    "How to choose: {}",
    "{}, tested for a month",
    "Five mistakes with {}",
    "A beginner's guide to {}",
]
FILLER = [
    "We looked at what matters most and what is only marketing.",
    "Most people spend more than they need to.",
    "Our notes follow, with the good and the bad.",
    "A little care makes it last for years.",
    "Read the small print before you decide.",
]
SITES = ["search", "news", "forum", "reviews", "weather", "blog"]
_SYLLABLES = [
    "vor",
    "lin",
    "tek",
    "zu",
    "mar",
    "qui",
    "bex",
    "nol",
    "dra",
    "fen",
    "ost",
    "ryl",
    "kav",
    "pim",
    "sul",
    "wex",
]


def brand(number: int) -> str:
    """Returns a brand name of three syllables or more, which is different for each number."""
    syllables: list[str] = []
    rest = number + len(_SYLLABLES) ** 2
    while rest:
        rest, digit = divmod(rest, len(_SYLLABLES))
        # Without the shift, neighbouring numbers would share all but their first syllable.
        shift = 5 * number if syllables else 0
        syllables.append(_SYLLABLES[(digit + shift) % len(_SYLLABLES)])
    return "".join(syllables).capitalize()
