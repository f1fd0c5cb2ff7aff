"""The loss from TensorBoard's event files, for a job that prints none."""
