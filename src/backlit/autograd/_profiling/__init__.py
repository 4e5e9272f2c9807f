"""What the profilers share: events, their recording, and the ways to show them."""
