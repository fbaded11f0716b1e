import gzip

import pytest

from adrank.core.errors import InputError
from adrank.io.feeds.reading import read_feed
from adrank.io.schema import ReadOptions

RSS = """<?xml version="1.0"?>
<rss xmlns:g="http://base.google.com/ns/1.0"><channel><title>A shop</title>
<item><g:id>s-red</g:id><g:item_group_id>s</g:item_group_id><title>Red shirt</title>
  <g:price>9.00 EUR</g:price><g:availability>out of stock</g:availability></item>
<item><g:id>s-blue</g:id><g:item_group_id>s</g:item_group_id><title>Blue shirt</title>
  <link>https://shop.example/s?a=1&amp;b=2</link><g:shipping><g:price>1.00 EUR</g:price></g:shipping>
  <g:price>20.00 EUR</g:price><g:sale_price>15.50 EUR</g:sale_price><g:availability>in_stock</g:availability>
  <g:product_type>Clothes &gt; Shirts</g:product_type></item>
<item><g:id>007</g:id><g:title><![CDATA[Café <3]]></g:title><g:availability>preorder</g:availability>
  <g:price>1234.50 EUR</g:price><g:sale_price>1 EUR</g:sale_price>
  <g:sale_price_effective_date>2020-01-01T00:00Z/2020-02-01T00:00Z</g:sale_price_effective_date></item>
</channel></rss>
"""
TSV = """id\titem group id\ttitle\tlink\tprice\tsale_price\tavailability\tproduct_type
s-red\ts\tRed shirt\t\t9,00 EUR\t\tout_of_stock\t
s-blue\ts\tBlue shirt\thttps://shop.example/s?a=1&b=2\t20,00 EUR\t15,50 EUR\tIn Stock\tClothes > Shirts
007\t\tCafé <3\t\t1.234,50 EUR\t\tbackorder\t
"""
SHOPIFY = """Handle,Title,Body (HTML),Vendor,Type,Published,Variant SKU,Variant Inventory Tracker,\
Variant Inventory Qty,Variant Inventory Policy,Variant Price,Image Src,Status
cap,Cap,"<p>Warm,
soft</p>",Acme,Hats,TRUE,'01,shopify,0,deny,5.00,https://cdn.example/1.png,active
cap,,,,,,02,shopify,3,deny,6.00,,
cap,,,,,,,,,,,https://cdn.example/2.png,
gone,Gone,,,,TRUE,03,shopify,0,deny,1,,active
gone,,,,,,,,,,,https://cdn.example/3.png,
oversold,Oversold,,,,TRUE,,shopify,-2,continue,1,,active
untracked,Untracked,,,,TRUE,,,0,deny,1,,active
draft,Draft,,,,TRUE,,shopify,9,deny,1,,draft
draft,,,,,,04,shopify,9,deny,1,,
"""
WOOCOMMERCE = r"""ID,Type,SKU,Name,Published,In stock?,Sale price,Regular price,Categories,Images,Parent
2,variation,tee-s,Tee - S,1,0,,10,,,id:1
1,variable,tee,Tee,1,1,,,"Clothes > Tees, Red\, white","https://x.example/1.png, https://x.example/2.png",
3,variation,tee-m,Tee - M,1,backorder,11,12,,,tee
4,variable,sock,Sock,1,1,,,,,
5,variation,,Sock - S,1,0,,3,,,sock
6,simple,,Draft,-1,1,,3,,,
"""


@pytest.fixture
def read(tmp_path):
    def products(content, name="feed.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return {
            row["product_id"]: row for row in read_feed(tmp_path / name, ReadOptions()).products.to_dicts()
        }

    return products


def values(product, *names):
    return [product[name] for name in names]


@pytest.mark.parametrize(
    ("content", "name"), [(RSS, "feed.xml"), (gzip.compress(RSS.encode()), "download"), (TSV, "feed.txt")]
)
def test_a_merchant_feed_has_one_product_for_its_variants(read, content, name):
    products = read(content, name)
    assert sorted(products) == ["007", "s"]
    shirt = products["s"]
    assert values(shirt, "title", "price", "currency", "in_stock") == ["Blue shirt", 15_500_000, "EUR", True]
    assert values(shirt, "url", "categories") == ["https://shop.example/s?a=1&b=2", ["Clothes > Shirts"]]
    assert sorted(shirt["variants"]) == ["s-blue", "s-red"]
    assert values(products["007"], "title", "price", "in_stock") == ["Café <3", 1_234_500_000, True]


def test_an_atom_feed(read):
    atom = """<feed xmlns="http://www.w3.org/2005/Atom" xmlns:g="http://base.google.com/ns/1.0">
    <entry><id>tag:x</id><g:id>1</g:id><title>Lamp</title><summary>Bright</summary>
    <link rel="self" href="https://x.example/feed"/><link href="https://x.example/lamp"/></entry></feed>"""
    assert values(read(atom)["1"], "title", "description", "url") == [
        "Lamp",
        "Bright",
        "https://x.example/lamp",
    ]


def test_a_product_that_has_expired_is_out_of_stock(read):
    products = read("id,expiration_date\n1,2020-01-01T00:00Z\n2,2999-01-01\n3,\n")
    assert [product["in_stock"] for product in products.values()] == [False, True, True]


def test_a_shopify_export(read):
    products = read(SHOPIFY)
    in_stock = {name: product["in_stock"] for name, product in products.items()}
    assert in_stock == {"cap": True, "gone": False, "oversold": True, "untracked": True, "draft": False}
    cap = values(products["cap"], "price", "variants", "brand", "image_url")
    assert cap == [6_000_000, ["01", "02"], "Acme", "https://cdn.example/1.png"]


def test_a_woocommerce_export(read):
    products = read(WOOCOMMERCE)
    assert {name: product["in_stock"] for name, product in products.items()} == {
        "1": True,
        "4": False,
        "6": False,
    }
    tee = values(products["1"], "title", "price", "categories", "image_url")
    assert tee == ["Tee", 11_000_000, ["Clothes > Tees", "Red, white"], "https://x.example/1.png"]
    assert sorted(products["1"]["variants"]) == ["2", "3", "tee", "tee-m", "tee-s"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (RSS[: RSS.index("<g:sale_price>")], "line 7: the XML is malformed or cut short"),
        (RSS.replace("preorder", "perhaps"), "line 9, column 'availability': 'perhaps'"),
        (RSS.replace("<g:id>007</g:id>", ""), "line 9, column 'id'"),
        (
            '<!DOCTYPE a [<!ENTITY x SYSTEM "feed.csv">]><a><item><id>&x;</id></item></a>',
            "declares an entity",
        ),
        ("<html><body>Bad gateway</body></html>", "no <item>"),
        ("<a>" * 100, "nested over 64"),
        (TSV[: TSV.index("1.234")], "row 4: it has fewer cells"),
        (TSV[: TSV.index("\t1.234")] + "\n\n", "row 4: it has fewer cells"),
        (SHOPIFY[: SHOPIFY.index("soft")], "row 2"),
        (TSV.replace("007", "s-red"), "row 4: product_id 's-red' appears again"),
        (TSV.replace("https:", "javascript:"), "row 3: 'javascript:.* is no web address"),
        (TSV.replace("20,00", "free"), "row 3, column 'price'"),
        (WOOCOMMERCE.replace("-1", "soon"), "row 7, column 'Published'"),
        (WOOCOMMERCE.replace("id:1", "id:9"), "row 2, column 'Parent'"),
        ("id,item_group_id,advertiser_id\n1,g,acme\n2,g,bolt\n", "row 3, .* another advertiser's product"),
        ("product_id,availability\n1,in_stock\n2,", "row 3: it has fewer cells"),
        ("product_id,title\n", "no rows"),
    ],
)
def test_a_fault_refuses_the_feed_and_names_its_place(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_file_that_leaves_out_empty_cells_is_not_cut_short(read):
    assert len(read("product_id,title,brand\n1,Lamp\n2,Desk,Acme\n3,Chair")) == 3


def test_inspect_tells_products_from_ads(cli, tmp_path):
    tables = {
        "feed.xml": RSS,
        "shopify.csv": SHOPIFY,
        "own.csv": "product_id,title,availability\n1,Lamp,in_stock\n2,Desk,Sold out\n",
        "ads.csv": "product_id,title,price,bid\n1,Lamp,3,0.2\n",
    }
    for name, content in tables.items():
        (tmp_path / name).write_text(content, "utf-8")
    found = [
        [file["kind"], file.get("products"), file.get("in_stock")]
        for file in cli("inspect", *tables, "--json")
    ]
    assert found == [["products", 2, 2], ["products", 5, 3], ["products", 2, 1], ["ads", None, None]]


def test_real_exports(public_data, cli):
    found = cli("inspect", public_data / "feeds/shopify.csv", public_data / "feeds/woocommerce.csv", "--json")
    assert [file["products"] for file in found] == [278, 15]
