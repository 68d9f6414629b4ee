"""What all reports share: tables, notes, quantities and formatters."""
