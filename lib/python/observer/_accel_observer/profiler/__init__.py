"""A process's part in `accel profile`. lib/protocol/shared/profile.hpp defines the messages.

The observer imports these modules only when a profile is asked for, and does so on its own thread.
The program may fork meanwhile, and its child could then never import a module that was half loaded.
So at their top, these modules import only what the observer has already loaded.
"""
