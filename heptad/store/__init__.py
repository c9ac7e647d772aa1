"""Redis as the live record, PostgreSQL as the archive, and blobs for what is too large for either."""
