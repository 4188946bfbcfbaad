"""Groups the runs that repeat one experiment, and tests the differences between the groups."""
