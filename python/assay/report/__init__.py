"""Reports on benchmark results, and the regression gate."""
