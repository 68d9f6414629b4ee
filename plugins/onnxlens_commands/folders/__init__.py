"""A folder that Optimum exported, as one model: found, joined, taken apart again and saved."""
