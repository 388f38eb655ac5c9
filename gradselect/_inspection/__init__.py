"""What a fit notes about its columns, beyond their ranks."""
