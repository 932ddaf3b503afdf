"""The actor and the critic, and how episodes are fed to them."""
