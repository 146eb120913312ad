"""Private. Terminal, Markdown and HTML output."""
