"""The sensors, each of which measures one side of what a rank is doing."""
