"""Reports: their figures, how those are tallied, and the forms in which they are shown."""
