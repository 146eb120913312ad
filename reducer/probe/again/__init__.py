"""After a failure, stay in the process and run the failing step again, with one change at a time."""
