import signal

# After `make test &`, Ctrl-C is ignored here and in every child, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)
