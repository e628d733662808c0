"""What each command does, shared by every way in."""
