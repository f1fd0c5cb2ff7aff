"""`gpuwhy watch`: one process runs the job, some pass its output on, and one diagnoses it."""
