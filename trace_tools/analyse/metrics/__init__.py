"""The figures that are measured for each label."""
