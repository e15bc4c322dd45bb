"""What this process has of its machine: cores, memory and environment variables."""
