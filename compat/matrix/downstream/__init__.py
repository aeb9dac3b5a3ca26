"""Other people's projects: what they declare, and how their own commands fare on a release."""
