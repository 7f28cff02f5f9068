"""What model calls cost: prices, budgets, and the tally of a turn."""
