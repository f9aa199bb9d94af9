"""Modules that measure what a rank is doing: its collectives, GPU waits, imports and threads."""
