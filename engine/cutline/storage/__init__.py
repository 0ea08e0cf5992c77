"""The client side of the storage format: ids, key names, definitions and scripts."""
