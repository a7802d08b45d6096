"""How well the shuffle mixes, and what that costs."""
