"""`scan --fix`: makes the edits that the scan attaches."""
