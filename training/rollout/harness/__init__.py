"""Episodes that an agent program plays, through a proxy that speaks the providers' APIs."""
