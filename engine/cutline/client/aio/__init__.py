"""The public methods. `python tools/make_blocking.py` generates ../blocking from these files."""
