"""Record a program's torch calls, and export those around a failure as a trace."""
