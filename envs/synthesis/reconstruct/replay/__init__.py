"""Works out, with no model and without running anything, what files an agent found."""
