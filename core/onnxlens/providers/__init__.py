"""Execution providers in general: the graph that one is offered, its tables, and how it groups nodes."""
