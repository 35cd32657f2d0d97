"""`dafa bench`: each piece of work, timed beside its baseline or at two sizes."""
