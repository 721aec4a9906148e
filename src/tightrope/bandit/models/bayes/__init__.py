"""The Bayesian regression behind Mean, Linear, Kernel and Logistic."""
