"""What a run is: the recipe's schema, its loader and the shipped recipes."""
