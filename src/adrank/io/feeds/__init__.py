"""Feeds of products, as Google Merchant Center, Shopify and WooCommerce write them."""
