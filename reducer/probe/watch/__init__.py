"""Optional observers of a run. A job names the ones that it wants."""
