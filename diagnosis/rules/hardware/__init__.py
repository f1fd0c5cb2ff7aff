"""Broken or throttled GPUs, links, network ports and drivers."""
