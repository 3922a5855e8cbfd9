"""One answer's check, in a sandbox of its own, here or on a cluster. It needs no course folder."""
