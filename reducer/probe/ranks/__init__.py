"""Keep one small journal for each rank: its collectives, backward passes and steps."""
