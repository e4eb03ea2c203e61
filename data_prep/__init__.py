"""From users' files to Parquet shards, and from shards back to clips."""
