"""The two pages for people: the status page and /docs. They load nothing from outside."""
