"""What both learners stand on: compiling, state, saving, input checks and errors."""
