"""The arithmetic of limits. statd grants with it, and the mta forecasts with it."""
