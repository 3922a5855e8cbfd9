"""Named cards, and measuring on a real one."""
