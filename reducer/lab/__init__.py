"""Judge changes to a program. Anyone may propose one; only a run decides.

A `Change` goes to a `Lab`, which runs it and measures its `Effect`. `localise` holds the one
standard by which effects convict a line.
"""
