"""What each kind of report says, as sections of a document."""
