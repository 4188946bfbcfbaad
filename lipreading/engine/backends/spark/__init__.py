"""The Spark backend. No other package imports PySpark at run time."""
