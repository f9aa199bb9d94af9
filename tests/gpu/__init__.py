"""The checks on GPUs. scripts/check-gpu runs them on real cards, and pytest on the stand-in."""
