"""The routes that only the console uses. They are not part of the HTTP API, and may change.

The console shows only what the server recorded, so a call from a run in format 1 or 2 has no time.
No control takes another's place: a question's card stays once it has closed, and says who gave
which answer. Each action carries a key, so that a retry after a lost reply does nothing more.
"""
