"""Private. Pure proposals of smaller candidates. A pass never runs anything."""
