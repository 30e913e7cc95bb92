"""Networks, and the descriptions through which methods see them."""
