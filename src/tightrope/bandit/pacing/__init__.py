"""How much traffic is to come, and so what may a round spend, reserve and explore? Nothing here keeps money."""
