"""What an application calls: the guards, cached functions, options, keys and serializers."""
