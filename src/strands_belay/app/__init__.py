"""What an app declares and calls: specs, `once`, `sleep`, files and progress."""
