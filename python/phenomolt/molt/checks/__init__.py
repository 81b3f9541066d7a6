"""What users should know about their records and estimates."""
