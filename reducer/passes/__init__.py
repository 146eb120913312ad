"""Private. One file per idea. A pass is pure: a program and facts go in, edits come out."""
