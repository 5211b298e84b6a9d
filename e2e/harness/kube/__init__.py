"""The test cluster, and warmset on it."""
