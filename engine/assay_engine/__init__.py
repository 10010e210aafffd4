"""The mathematics. It knows no HTTP, database or queue."""
