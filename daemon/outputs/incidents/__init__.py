"""Every finding and every job, kept in SQLite, and the reports made from them."""
