"""The one judge of whether two models agree, and the search for a conversion that it accepts."""
