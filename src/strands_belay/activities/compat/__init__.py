"""Every private use and patch of another library. `tests/compat` guards each of them."""
