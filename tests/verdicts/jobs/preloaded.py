"""main.py with torch at its top, where --preload finds it."""

import main
import torch  # noqa: F401

main.main()
