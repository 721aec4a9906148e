"""Trees that correct the default model where its regression errs locally."""
