"""What the actors and their clients do, as plain classes that need no Ray."""
