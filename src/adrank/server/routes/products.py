"""The routes of products."""

import asyncio
from typing import Annotated, Any

from litestar import delete, get, put
from litestar.params import FromPath, JSONBody
from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import asdict

from adrank.catalog.ids import check_id
from adrank.catalog.product_editing import put_products, remove_products
from adrank.catalog.products import Product, cleaned, find_products, list_products
from adrank.core.errors import InputError, NotFound
from adrank.core.money import from_micros, to_micros
from adrank.decision.request import as_id
from adrank.io.database.connection import Reader, Transaction
from adrank.io.stock import IN_STOCK, OUT_OF_STOCK, can_be_sold
from adrank.io.urls import destination
from adrank.server.access import advertiser_for
from adrank.server.fields import MAX_VALUES, Money, Name, Text
from adrank.server.routes.common import (
    DEFAULT_PAGE_SIZE,
    AdvertiserFilter,
    After,
    ApiRequest,
    Limit,
    check_same_id,
    next_cursor,
    path_id,
)

PRODUCTS_PATH = "/v1/products"
_PRODUCT_PATH = PRODUCTS_PATH + "/{id:str}"
MAX_PRODUCTS = 10_000
_Names = Annotated[list[Name | int], Meta(max_length=MAX_VALUES)]


class ProductChanges(Struct, forbid_unknown_fields=True):
    """A field that is left out stays as it is, and null clears one."""

    product_id: Name | int | UnsetType = UNSET
    advertiser_id: Name | int | UnsetType | None = UNSET
    title: Text | UnsetType | None = UNSET
    description: Text | UnsetType | None = UNSET
    url: Text | UnsetType | None = UNSET
    image_url: Text | UnsetType | None = UNSET
    price: Money | UnsetType | None = UNSET
    currency: Name | UnsetType | None = UNSET
    availability: Name | UnsetType | None = UNSET
    brand: Name | UnsetType | None = UNSET
    categories: _Names | Text | UnsetType | None = UNSET
    variants: _Names | UnsetType | None = UNSET


class ProductBatch(Struct, forbid_unknown_fields=True):
    products: Annotated[list[ProductChanges], Meta(max_length=MAX_PRODUCTS)]


class ProductView(Struct):
    product_id: str
    advertiser_id: str | None
    title: str | None
    description: str | None
    url: str | None
    image_url: str | None
    price: float | None
    currency: Annotated[str | None, Meta(description="If its feed names one.")]
    availability: str
    brand: str | None
    categories: list[str]
    variants: Annotated[list[str], Meta(description="Other ids and SKUs that find it.")]

    @staticmethod
    def from_record(product: Product) -> ProductView:
        fields = asdict(product.details)
        fields["availability"] = IN_STOCK if fields.pop("in_stock") else OUT_OF_STOCK
        fields |= {"price": from_micros(fields["price"]), "categories": fields["categories"] or []}
        return ProductView(product_id=product.id, advertiser_id=product.advertiser or None, **fields)


class ProductList(Struct):
    products: list[ProductView]
    next: str | None


class ProductCount(Struct):
    products: int


@get(PRODUCTS_PATH, summary="List products")
async def get_products(
    request: ApiRequest,
    advertiser_id: AdvertiserFilter = None,
    after: After = "",
    limit: Limit = DEFAULT_PAGE_SIZE,
) -> ProductList:
    advertiser = advertiser_for(request.caller, advertiser_id)
    records = await request.read(lambda reader: list_products(reader, advertiser, after, limit + 1))
    cursor = next_cursor([product.id for product in records], limit)
    return ProductList(list(map(ProductView.from_record, records[:limit])), cursor)


@get(_PRODUCT_PATH, summary="Read a product, by its id or a variant's")
async def get_product(request: ApiRequest, id: FromPath[str]) -> ProductView:
    return ProductView.from_record(await request.read(lambda reader: _find(request, reader, id)))


@put(PRODUCTS_PATH, summary="Add products, or change the given fields. One fault refuses all")
async def put_product_batch(request: ApiRequest, data: JSONBody[ProductBatch]) -> ProductCount:
    if any(product.product_id is UNSET for product in data.products):
        raise InputError("A product has no product_id. Give each one.")
    return ProductCount(len(await _put(request, data.products)))


@put(_PRODUCT_PATH, summary="Add a product, or change the given fields")
async def put_product(request: ApiRequest, id: FromPath[str], data: JSONBody[ProductChanges]) -> ProductView:
    check_same_id("product_id", data.product_id, path_id("product", id))
    data.product_id = path_id("product", id)
    (product,) = await _put(request, [data])
    return ProductView.from_record(product)


@delete(_PRODUCT_PATH, summary="Remove a product, and sellers' ads for it")
async def delete_product(request: ApiRequest, id: FromPath[str]) -> None:
    def remove(transaction: Transaction) -> Product:
        product = _find(request, transaction, id)
        if product.id != path_id("product", id):
            raise InputError(f"This is a variant of {product.id!r}. Change that product's `variants`.")
        remove_products(transaction, request.worker.store, [product], request.now)
        return product

    await request.edit(remove, describe=lambda product: (product.advertiser or None, None))


def _find(request: ApiRequest, reader: Reader, quoted_name: str) -> Product:
    name = path_id("product", quoted_name)
    product = find_products(reader, [name]).get(name)
    if product is None or request.seller not in (None, product.advertiser):
        raise NotFound("There is no such product.")
    return product


async def _put(request: ApiRequest, products: list[ProductChanges]) -> list[Product]:
    def describe(records: list[Product]) -> tuple[str | None, Any]:
        advertisers = {product.advertiser or None for product in records}
        return (advertisers.pop() if len(advertisers) == 1 else None), None

    changes = await asyncio.to_thread(_by_id, products)
    store = request.worker.store
    return await request.edit(
        lambda transaction: put_products(transaction, store, changes, request.now), describe
    )


def _by_id(products: list[ProductChanges]) -> dict[str, dict[str, Any]]:
    changes: dict[str, dict[str, Any]] = {}
    for product in products:
        named = {name: value for name, value in asdict(product).items() if value is not UNSET}
        product_id = check_id("product", as_id(named.pop("product_id")))
        try:
            changes.setdefault(product_id, {}).update(
                _as_stored(name, value) for name, value in named.items()
            )
        except InputError as error:
            raise InputError(f"The product {product_id!r}: {error}") from error
    return changes


def _as_stored(name: str, value: Any) -> tuple[str, Any]:
    """Returns a field as `put_products` takes it."""
    match name:
        case "advertiser_id":
            return "advertiser", "" if value is None else check_id("advertiser", as_id(value))
        case "availability":
            if (in_stock := can_be_sold(value or IN_STOCK)) is None:
                raise InputError(
                    f"The availability {value!r} is not understood. Write in_stock or out_of_stock."
                )
            return "in_stock", in_stock
        case "variants":
            return name, list(dict.fromkeys(check_id("variant", as_id(variant)) for variant in value or ()))
        case _ if value is None:
            return name, None
        case "price":
            return name, to_micros(value)
        case "categories":
            names = map(as_id, value.split("|") if isinstance(value, str) else value)
            return name, list(dict.fromkeys(filter(None, names)))
        case "url" | "image_url":
            if value.strip() and not destination(value.strip()):
                raise InputError(f"The {name} is not an http or https address. Correct it.")
            return name, destination(value.strip())
        case "title" | "description":
            return name, cleaned(name, value)
        case _:
            return name, value.strip() or None
