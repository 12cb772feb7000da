"""Rules: what operators write, and which budgets a flow must charge."""
