"""The `Optimizer`: online convex optimization under constraints that hold on average."""
