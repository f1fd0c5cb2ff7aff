"""`gpuwhy watch`: one process runs the job and passes its output on; another diagnoses it."""
