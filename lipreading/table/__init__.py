"""Tables of Parquet shards with a transaction log, independent of cubes and Spark."""
