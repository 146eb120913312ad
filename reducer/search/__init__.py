"""Private. The only owner of the best program, the cache and the order of passes."""
