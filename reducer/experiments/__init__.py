"""Find the guilty line of a failure, and its fix.

`proposals` says what is worth trying, from the trace alone. `search` hands that to the lab, and
`conviction` puts what the lab has shown into words.
"""
