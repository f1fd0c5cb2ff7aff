"""One module for each command, each with a `main(arguments) -> exit status`."""
