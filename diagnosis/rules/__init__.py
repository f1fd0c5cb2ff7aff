"""One file a subject: its rules, thresholds, codes, causes and remedies together."""
