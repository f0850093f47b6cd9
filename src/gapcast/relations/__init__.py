"""Find rows that are not independent draws: copies, near copies, batches and periods."""
