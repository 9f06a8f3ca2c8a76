"""Response distributions and their links. `registry` finds the `Family` class in each module here."""
