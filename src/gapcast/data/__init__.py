"""Labelled rows: from a table, or from the public image sets."""
