"""Local certificates: interval bounds, CROWN and α-CROWN."""
