"""The vocabulary that declarations of ops share."""
