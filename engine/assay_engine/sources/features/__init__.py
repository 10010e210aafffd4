"""From a bundle's columns or images to the arrays that are audited."""
