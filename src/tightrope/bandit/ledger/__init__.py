"""The books: what was decided, charged and reported, and what that leaves of each limit."""
