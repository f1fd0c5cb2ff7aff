"""Jobs that die, log an error or stop learning."""
