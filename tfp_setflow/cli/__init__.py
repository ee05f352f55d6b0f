"""The `setflow` command: its flags and messages. It reaches models through their public names alone."""
