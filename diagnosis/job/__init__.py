"""One model of a job: `classify` says what each rank does, and `analyse` who waits for whom."""
