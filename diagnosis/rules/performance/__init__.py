"""Jobs that run, but more slowly than they could."""
