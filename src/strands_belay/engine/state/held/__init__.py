"""The data that a run's agents hold: whose it is, what has changed in it, and how it comes back."""
