"""A file, or a DataFrame's plain text, to a typed frame. Every question of spelling ends here."""
