"""Generates the alert rules, their tests and the runbooks from the findings."""
