"""The private names and patches of other libraries. `manifest.py` lists them all."""
