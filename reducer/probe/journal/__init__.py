"""Keep the journal by which two runs, or two parts of one, are compared."""
