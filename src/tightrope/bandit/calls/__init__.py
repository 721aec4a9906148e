"""The public calls: from users' arguments to the engine, and from its results to errors."""
