"""What is spent, reserved and open, in which account? Nothing here estimates, forecasts or steers."""
