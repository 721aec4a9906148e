"""`Budget`: as users state it, as it runs, for each key, and what it says of itself."""
