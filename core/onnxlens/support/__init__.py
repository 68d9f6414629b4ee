"""What every layer needs: errors, files, text, options, and the base of plugins' records."""
