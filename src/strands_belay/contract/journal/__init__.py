"""The entries of a journal, the state that they fold into, and the rules of that fold."""
