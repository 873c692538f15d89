"""What people get back: results, progress, events and the text so far."""
