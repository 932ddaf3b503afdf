"""One reader for each kind of agent's log. Each turns it into the entries that `assemble` makes a trajectory of."""
