"""The limits that users state. Each kind has one file, which says what accounts and rows it makes."""
