"""The modes beside `train`. Each has a `execute_command(config)`."""
