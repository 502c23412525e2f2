"""Finding the trials that are worth a person's look. A finding is a reason to read, and changes no score."""
