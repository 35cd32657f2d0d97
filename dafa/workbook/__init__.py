"""Running the notebooks and assembling the report."""
