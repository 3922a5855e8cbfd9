"""A class, from a download of submissions to marks and feedback."""
