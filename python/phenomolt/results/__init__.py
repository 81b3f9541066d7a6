"""What the fits of every model share: summaries, comparison, many fits, and saving."""
