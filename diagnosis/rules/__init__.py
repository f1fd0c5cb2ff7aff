"""One package a subject: its rules, and in `findings.yaml` their findings' texts and traits."""
