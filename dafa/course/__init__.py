"""What the lessons add to the package: exercises that check themselves, toys and pictures."""
