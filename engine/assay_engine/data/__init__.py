"""Reading the tables, arrays, images and bundles that users bring. Nothing here imports torch."""
