"""Pure functions that judge: match layers, learn noise, apply rules, explain, lint."""
