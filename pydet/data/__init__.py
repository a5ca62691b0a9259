"""Pictures and labels: reading them, checking them, and making examples of them."""
