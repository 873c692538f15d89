"""The agents' event loop, threads and subprocesses. Nothing here knows of Temporal."""
