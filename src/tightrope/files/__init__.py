"""Specs, tables and logs, as people save them."""
