"""How the commands learn of a whole job: from the hub, or from the job's nodes through Slurm."""
